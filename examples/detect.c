/* Runs a detector on a raw float32 image, as NumPy's `tofile` writes it, and prints its outputs.

     topi-ext compile model.onnx --abi c -o detector.a
     cc -static detect.c detector.a -lm -pthread -o detect
     ./detect image.f32 1 3 640 640 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "detector.h"

int main(int count, char** words) {
  topi_ext_tensor image = {NULL, 4, {0}}, outputs[detector_outputs];
  FILE* file = count == 6 ? fopen(words[1], "rb") : NULL;
  size_t size = 1;
  for (int axis = 0; file && axis < 4; axis++) size *= image.shape[axis] = atoi(words[2 + axis]);
  if (!file || !(image.data = calloc(size, 4)) || fread(image.data, 4, size, file) != size)
    return fputs("usage: detect IMAGE.f32 IMAGES CHANNELS HEIGHT WIDTH\n", stderr), 2;

  detector* model = detector_create(0); /* 0: as many threads as the process may use */
  if (!model || detector_run(model, &image, outputs))
    return fprintf(stderr, "%s\n", detector_error()), 1;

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
