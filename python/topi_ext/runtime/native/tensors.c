/* What a model's host function calls between its kernels. */
#include "model.h"

/* Room for a function's tensors. */
void* own_frame(int64_t count) {
  return own_take(&own_caller()->heap, count * sizeof(struct own_tensor));
}

int own_end_frame(void* frame) { return own_free(0, 0, frame); }

void* own_data(struct own_tensor* tensor) { return tensor->data; }

int64_t own_rank(struct own_tensor* tensor) { return tensor->rank; }

int64_t own_size(struct own_tensor* tensor, int64_t axis) { return tensor->shape[axis]; }

int64_t own_element(const int64_t* data, int64_t n) { return data[n]; }

/* Whether a tensor's one element is not zero. */
int own_is_true(const char* data, int64_t item_bytes) {
  int any = 0;
  for (int64_t n = 0; n < item_bytes; n++) any |= data[n];
  return any != 0;
}

/* Points `tensor` at `data`, which lies in the memory of `owner`, if there is one. */
int own_point(struct own_tensor* tensor, void* data, struct own_tensor* owner, int64_t rank) {
  tensor->data = data, tensor->block = owner ? owner->block : NULL, tensor->rank = rank;
  if (tensor->block) own_retain(tensor->block);
  return 0;
}

int own_set_size(struct own_tensor* tensor, int64_t axis, int64_t size) {
  tensor->shape[axis] = size;
  return 0;
}

/* The same memory and shape as another. */
int own_alias(struct own_tensor* tensor, struct own_tensor* other) {
  memcpy(tensor->shape, other->shape, other->rank * sizeof(int64_t));
  return own_point(tensor, other->data, other, other->rank);
}

int own_tensor_bytes(const struct own_tensor* tensor, int64_t item_bytes, uint64_t* bytes) {
  /* A kernel multiplies the other sizes even where one is 0, so that product must fit too. */
  double span = (double)item_bytes;
  char text[256];
  *bytes = item_bytes;
  for (int64_t axis = 0; axis < tensor->rank; axis++) {
    int64_t size = tensor->shape[axis];
    if (size < 0)
      return OWN_FAIL(OWN_BAD_ARGUMENT, "with these inputs, a tensor would have the shape %s",
                      own_shape_text(text, tensor->rank, tensor->shape, NULL));
    *bytes *= size, span *= size ? (double)size : 1;
  }
  if (span < 0x1p62) return 0;
  return OWN_FAIL(OWN_NO_MEMORY, "a tensor of shape %s is too large for the memory",
                  own_shape_text(text, tensor->rank, tensor->shape, NULL));
}

int own_reserve(struct own_tensor* tensor, int64_t item_bytes) {
  uint64_t bytes;
  char text[256];
  if (own_tensor_bytes(tensor, item_bytes, &bytes)) return -1;
  tensor->data = tensor->block = own_take(&own_caller()->heap, bytes);
  if (tensor->data) return 0;
  return OWN_FAIL(OWN_NO_MEMORY, "a tensor of shape %s is too large for the memory",
                  own_shape_text(text, tensor->rank, tensor->shape, NULL));
}

int own_drop(struct own_tensor* tensor) {
  if (tensor->block) own_release(&own_caller()->heap, tensor->block);
  return 0;
}

int own_expect(int64_t size, int64_t expected, const char* place) {
  if (size == expected) return 0;
  return OWN_FAIL(OWN_BAD_ARGUMENT, "with these inputs, %s gets a size of %lld and needs %lld",
                  place, (long long)size, (long long)expected);
}

int own_step_done(int64_t step, int64_t elements) {
  own_observer* observer = ((struct own_model*)own_caller())->observer;
  if (observer) observer(step, elements);
  return 0;
}

const char* own_shape_text(char text[256], int64_t rank, const int64_t* shape,
                           const char* const* names) {
  int length = snprintf(text, 256, "(");
  for (int64_t axis = 0; axis < rank && length < 200; axis++) {
    const char* gap = axis ? ", " : "";
    if (names && names[axis])
      length += snprintf(text + length, 50, "%s%.40s", gap, names[axis]);
    else
      length += snprintf(text + length, 50, "%s%lld", gap, (long long)shape[axis]);
  }
  snprintf(text + length, 2, ")");
  return text;
}
