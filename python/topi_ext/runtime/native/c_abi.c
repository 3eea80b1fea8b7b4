/* The functions of a model's header. The compiler puts the library's name in place of NAME. */
#include "model.h"

enum { OWN_HEADER_RANK = 8 };

typedef struct {
  void* data;
  int64_t rank, shape[OWN_HEADER_RANK];
} topi_ext_tensor;

struct own_model* NAME_create(int threads) { return own_new_model(threads, NULL); }

void NAME_destroy(struct own_model* model) { own_delete_model(model); }

const char* NAME_error(void) { return own_error()->message; }

int NAME_run(struct own_model* model, const topi_ext_tensor* inputs, topi_ext_tensor* outputs) {
  if (!model || !outputs || (!inputs && own_description.inputs))
    return OWN_FAIL(OWN_BAD_ARGUMENT, "the detector, the inputs and the outputs must not be NULL");
  struct own_tensor* tensor = model->tensors;
  for (int64_t n = 0; n < own_description.inputs; n++, tensor++) {
    if (inputs[n].rank < 0 || inputs[n].rank > OWN_HEADER_RANK)
      return OWN_FAIL(OWN_BAD_ARGUMENT, "the rank of %s must be from 0 to %d, got %lld",
                      own_description.ports[n].name, OWN_HEADER_RANK, (long long)inputs[n].rank);
    tensor->data = inputs[n].data, tensor->rank = inputs[n].rank;
    memcpy(tensor->shape, inputs[n].shape, tensor->rank * sizeof(int64_t));
  }
  int status = own_run_model(model);
  memset(outputs, 0, own_description.outputs * sizeof *outputs);
  for (int64_t n = 0; n < own_description.outputs && !status; n++, tensor++) {
    if (tensor->rank > OWN_HEADER_RANK)
      return OWN_FAIL(OWN_BAD_ARGUMENT, "an output has more than %d axes", OWN_HEADER_RANK);
    outputs[n].data = tensor->data, outputs[n].rank = tensor->rank;
    memcpy(outputs[n].shape, tensor->shape, tensor->rank * sizeof(int64_t));
  }
  return status;
}

const struct own_port* NAME_input(int n) {
  return n >= 0 && n < own_description.inputs ? own_description.ports + n : NULL;
}

const struct own_port* NAME_output(int n) {
  const struct own_port* first = own_description.ports + own_description.inputs;
  return n >= 0 && n < own_description.outputs ? first + n : NULL;
}

const char* NAME_metadata_key(int n) {
  for (const char* const* key = own_description.metadata; *key; key += 2)
    if (!n--) return *key;
  return NULL;
}

const char* NAME_metadata(const char* wanted) {
  for (const char* const* key = own_description.metadata; wanted && *key; key += 2)
    if (!strcmp(*key, wanted)) return key[1];
  return NULL;
}
