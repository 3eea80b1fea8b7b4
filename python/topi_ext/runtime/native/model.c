/* Running a model: the checks around its host function, and the table that Python calls it by. */
#include "model.h"

static int own_check_weights(void) {
  static _Atomic int are_whole;
  if (are_whole) return 0;
  /* The second sum changes when words swap places. */
  uint64_t sum = 0, sum_of_sums = 0;
  for (uint64_t n = 0; n < own_description.weight_words; n++)
    sum += own_description.weights[n], sum_of_sums += sum;
  if ((sum ^ sum_of_sums) != own_description.checksum)
    return OWN_FAIL(OWN_DAMAGED, "the library is damaged: its weights have changed");
  atomic_exchange(&are_whole, 1);
  return 0;
}

struct own_model* own_new_model(int threads, const void* weights) {
  if (threads < 0) {
    OWN_FAIL(OWN_BAD_ARGUMENT, "threads must not be negative, got %d", threads);
    return NULL;
  }
  if (own_check_cpu() || (!weights && own_check_weights())) return NULL;
  int64_t ports = own_description.inputs + own_description.outputs;
  struct own_model* model = calloc(1, sizeof *model + ports * sizeof *model->tensors);
  if (!model) {
    OWN_FAIL(OWN_NO_MEMORY, "there is no memory for a detector");
    return NULL;
  }
  model->caller.cores = own_cores("");
  model->caller.threads = threads ? threads : model->caller.cores;
  model->weights = weights ? weights : own_description.weights;
  own_open_pool();
  return model;
}

void own_delete_model(struct own_model* model) {
  if (!model) return;
  own_clear(&model->caller.heap, 1);
  free(model);
  own_close_pool();
}

/* The size of the first axis, among the inputs, that has this name. */
static int64_t own_named_size(const struct own_tensor* inputs, const char* name) {
  for (const struct own_port* port = own_description.ports;; port++, inputs++)
    for (int64_t axis = 0; axis < port->rank; axis++)
      if (port->size_names[axis] && !strcmp(port->size_names[axis], name))
        return inputs->shape[axis];
}

static int own_check_input(const struct own_tensor* inputs, int64_t n) {
  const struct own_port* port = own_description.ports + n;
  const struct own_tensor* input = inputs + n;
  int fits = port->rank < 0 || input->rank == port->rank;
  for (int64_t axis = 0; fits && axis < port->rank; axis++) {
    const char* name = port->size_names[axis];
    int64_t size = input->shape[axis];
    fits = size >= 0 && size == (name ? own_named_size(inputs, name) : port->shape[axis]);
  }
  if (fits) return 0;
  char wanted[256], given[256];
  return OWN_FAIL(OWN_BAD_ARGUMENT, "%s must have shape %s, got %s", port->name,
                  own_shape_text(wanted, port->rank, port->shape, port->size_names),
                  own_shape_text(given, input->rank, input->shape, NULL));
}

static int own_copy(struct own_tensor* tensor, int64_t item_bytes) {
  const void* given = tensor->data;
  uint64_t bytes;
  if (own_tensor_bytes(tensor, item_bytes, &bytes) || own_reserve(tensor, item_bytes)) return -1;
  if (bytes) memcpy(tensor->data, given, bytes);
  return 0;
}

/* An input is read in place, unless it is misaligned or is an output of the last run. */
static int own_take_input(struct own_model* model, int64_t n, int* copies) {
  const struct own_port* port = own_description.ports + n;
  struct own_tensor* input = model->tensors + n;
  uint64_t bytes;
  if (own_check_input(model->tensors, n) || own_tensor_bytes(input, port->item_bytes, &bytes))
    return -1;
  if (bytes && !input->data) return OWN_FAIL(OWN_BAD_ARGUMENT, "the data of %s is NULL", port->name);
  input->block = NULL;
  int is_aligned = (uintptr_t)input->data % port->item_bytes == 0;
  if (bytes && is_aligned && !own_holds(&model->caller.heap, input->data)) return 0;
  ++*copies;
  return own_copy(input, port->item_bytes);
}

/* An output that is an input passed on must outlive the caller's memory. */
static int own_keep_output(struct own_model* model, int64_t n) {
  struct own_tensor* output = model->tensors + n;
  for (int64_t input = 0; input < own_description.inputs; input++)
    if (output->data == model->tensors[input].data && !output->block)
      return own_copy(output, own_description.ports[n].item_bytes);
  return 0;
}

int own_run_model(struct own_model* model) {
  struct own_heap* heap = &model->caller.heap;
  int64_t inputs = own_description.inputs, ports = inputs + own_description.outputs;
  int failed = 0, copies = 0;
  own_enter(&model->caller);
  for (int64_t n = 0; n < inputs && !failed; n++) failed = own_take_input(model, n, &copies);
  if (!failed) {
    own_release_all(heap, copies);
    void* arena = own_take(heap, own_description.arena_bytes);
    failed = !arena || own_host(arena, model->weights, model->tensors);
  }
  for (int64_t n = inputs; n < ports && !failed; n++) failed = own_keep_output(model, n);
  if (failed) own_release_all(heap, 0);
  own_trim(heap);
  own_leave(&model->caller);
  return failed ? own_error()->status : 0;
}

/* `library/native.py` mirrors this table, `own_tensor` and `own_error`. */
struct own_library {
  const struct own_description* description;
  struct own_model* (*create)(int threads, const void* weights);
  int (*run)(struct own_model*, int threads, own_observer*, struct own_tensor* tensors);
  void (*destroy)(struct own_model*);
  struct own_error* (*error)(void);
  int (*cores)(const char* root);
};

static int own_run_tensors(struct own_model* model, int threads, own_observer* observer,
                           struct own_tensor* tensors) {
  int64_t inputs = own_description.inputs;
  model->caller.threads = threads, model->observer = observer;
  memcpy(model->tensors, tensors, inputs * sizeof *tensors);
  int status = own_run_model(model);
  memcpy(tensors + inputs, model->tensors + inputs, own_description.outputs * sizeof *tensors);
  return status;
}

/* Weak, so that two models link into one program. */
__attribute__((weak)) const struct own_library topi_ext_library_1 = {
    &own_description, own_new_model, own_run_tensors, own_delete_model, own_error, own_cores};
