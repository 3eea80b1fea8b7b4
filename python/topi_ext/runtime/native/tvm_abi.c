/* A model as a function of TVM's, which the virtual machine of a TVM-format library calls. */
#include "ffi.h"
#include "model.h"

static void* _Atomic own_models[OWN_SHELVES];

/* The workers must end before their code is unloaded. */
__attribute__((destructor)) static void own_unload(void) {
  for (struct own_model* model; (model = own_unshelve(own_models));) own_delete_model(model);
}

static int own_read_input(const struct own_any* given, const struct own_port* port,
                          struct own_tensor* input) {
  int offset = given->type == OWN_TENSOR_OBJECT ? OWN_OBJECT_HEADER : 0;
  const struct own_dltensor* tensor = (void*)((char*)given->pointer + offset);
  if ((!offset && given->type != OWN_DLTENSOR) || tensor->device != OWN_CPU ||
      tensor->code != port->dlpack_code || tensor->bits != port->item_bytes * 8 ||
      tensor->lanes != 1 || tensor->rank > OWN_MOST_RANK)
    return OWN_FAIL(OWN_BAD_ARGUMENT, "%s must be a %s tensor on the CPU", port->name, port->dtype);
  int64_t stride = 1;
  int is_dense = 1;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    is_dense &= !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == stride;
    stride *= input->shape[axis] = tensor->shape[axis];
  }
  if (stride && !is_dense) return OWN_FAIL(OWN_BAD_ARGUMENT, "%s must be contiguous", port->name);
  input->data = (char*)tensor->data + tensor->offset, input->rank = tensor->rank;
  return 0;
}

/* DLPack's DLManagedTensor, in one block with its data. Its deleter outlives this library. */
struct own_result {
  struct own_dltensor tensor;
  void* context;
  void (*deleter)(void*);
  int64_t shape[OWN_MOST_RANK];
  _Alignas(OWN_ALIGNMENT) char data[];
};

static int own_write_output(const struct own_tensor* output, const struct own_port* port,
                            struct own_any* written) {
  struct own_result* result;
  uint64_t bytes;
  own_tensor_bytes(output, port->item_bytes, &bytes);
  if (posix_memalign((void**)&result, OWN_ALIGNMENT, sizeof *result + bytes)) {
    OWN_FAIL(OWN_NO_MEMORY, "there is no memory for %s", port->name);
    return own_raise_in_tvm();
  }
  memcpy(result->data, output->data, bytes);
  memcpy(result->shape, output->shape, sizeof result->shape);
  result->tensor = (struct own_dltensor){.data = result->data, .device = OWN_CPU,
                                         .rank = (int32_t)output->rank, .shape = result->shape,
                                         .code = port->dlpack_code, .bits = port->item_bytes * 8,
                                         .lanes = 1};
  result->deleter = free;
  *written = (struct own_any){.type = OWN_TENSOR_OBJECT};
  if (!TVMFFITensorFromDLPack(result, 0, 0, &written->pointer)) return 0;
  free(result);
  return -1;
}

/* An array of the outputs. */
static int own_write_outputs(const struct own_model* model, struct own_any* result) {
  int64_t first = own_description.inputs, count = own_description.outputs, done = 0;
  struct own_any tensors[count];
  while (done < count && !own_write_output(model->tensors + first + done,
                                           own_description.ports + first + done, tensors + done))
    done++;
  struct { const char* text; size_t length; } name = {"ffi.Array", strlen("ffi.Array")};
  void* array = NULL;
  int failed = done < count || TVMFFIFunctionGetGlobal(&name, &array) ||
               TVMFFIFunctionCall(array, tensors, (int32_t)count, result);
  if (array) TVMFFIObjectDecRef(array);
  while (done) TVMFFIObjectDecRef(tensors[--done].pointer);
  return -failed;
}

int __tvm_ffi_topi_ext_run(void* self, struct own_any* given, int32_t count, struct own_any* result) {
  if (count != own_description.inputs) {
    OWN_FAIL(OWN_BAD_ARGUMENT, "the model has %d inputs, got %d", (int)own_description.inputs, count);
    return own_raise_in_tvm();
  }
  struct own_model* model = own_unshelve(own_models);
  const char* threads = getenv("TVM_NUM_THREADS");
  if (!model) model = own_new_model(threads ? atoi(threads) : 0, NULL);
  if (!model) return own_raise_in_tvm();
  int failed = 0;
  for (int n = 0; n < count && !failed; n++)
    failed = own_read_input(given + n, own_description.ports + n, model->tensors + n);
  failed = failed || own_run_model(model) ? own_raise_in_tvm() : own_write_outputs(model, result);
  if (!own_shelve(own_models, model)) own_delete_model(model);
  return failed;
}
