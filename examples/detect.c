/* Runs a detector on a raw float32 image, as NumPy's `tofile` writes it, and prints its outputs.

     topi-ext compile model.onnx --abi c -o detector.a
     cc -static detect.c detector.a -lm -pthread -o detect
     ./detect image.f32 1 3 640 640 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

static int fail(const char* why) {
  fprintf(stderr, "%s\n", why);
  return 1;
}

int main(int count, char** words) {
  if (count != 6) return fail("usage: detect IMAGE.f32 IMAGES CHANNELS HEIGHT WIDTH");
  topi_ext_tensor image = {.rank = 4}, outputs[detector_outputs];
  for (int axis = 0; axis < 4; axis++) image.shape[axis] = atoi(words[2 + axis]);
  size_t size = image.shape[0] * image.shape[1] * image.shape[2] * image.shape[3];
  FILE* file = fopen(words[1], "rb");
  image.data = calloc(size, sizeof(float));
  if (!file || !image.data || fread(image.data, sizeof(float), size, file) != size)
    return fail("cannot read an image of that shape");

  detector* model = detector_create(0); /* 0: as many threads as the process may use */
  if (!model || detector_run(model, &image, outputs)) return fail(detector_error());

  for (int n = 0; n < detector_outputs; n++) {
    int64_t elements = 1;
    for (int axis = 0; axis < outputs[n].rank; axis++) elements *= outputs[n].shape[axis];
    printf("%s:", detector_output(n)->name);
    if (!strcmp(detector_output(n)->dtype, "float32"))
      for (int64_t i = 0; i < elements; i++) printf(" %.9g", ((float*)outputs[n].data)[i]);
    if (!strcmp(detector_output(n)->dtype, "int64"))
      for (int64_t i = 0; i < elements; i++) printf(" %lld", (long long)((int64_t*)outputs[n].data)[i]);
    putchar('\n');
  }
  detector_destroy(model);
  free(image.data);
  return fclose(file);
}
