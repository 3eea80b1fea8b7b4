/* Prints what a detector finds in a photograph, which is a binary PPM with no comment.

     topi-ext compile model.onnx --detect --abi c -o detector.a
     cc -I. photograph.c detector.a -lm -pthread -o photograph
     ./photograph street.ppm */
#include <stdio.h>
#include <stdlib.h>

#include "detector.h"

static int fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  return 1;
}

int main(int count, char** words) {
  if (count != 2) return fail("usage: photograph IMAGE.ppm");
  FILE* file = fopen(words[1], "rb");
  int width, height, white;
  if (!file || fscanf(file, "P6 %9d %9d %9d%*c", &width, &height, &white) != 3 || white != 255)
    return fail("cannot read that as a PPM of 8 bits");
  size_t pixels = (size_t)width * height;
  topi_ext_tensor image = {calloc(pixels, 3), 3, {height, width, 3}}, found[detector_outputs];
  if (!image.data || fread(image.data, 3, pixels, file) != pixels)
    return fail("the PPM is cut short");

  detector* model = detector_create(0); /* 0: as many threads as the process may use */
  if (!model || detector_run(model, &image, found)) return fail(detector_error());

  const float *box = found[0].data, *scores = found[1].data;
  const int64_t* labels = found[2].data;
  for (int64_t n = 0; n < found[0].shape[0]; n++, box += 4)
    printf("%3d %-16s %.2f %5.0f %5.0f %5.0f %5.0f\n", (int)labels[n], detector_label(labels[n]),
           scores[n], box[0], box[1], box[2], box[3]);
  detector_destroy(model);
  free(image.data);
  return fclose(file);
}
