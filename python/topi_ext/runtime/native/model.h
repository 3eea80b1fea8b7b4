/* What a model's library holds beside the runtime. `executor/code.py` writes the other side. */
#include "runtime.h"

enum { OWN_MOST_RANK = 32 };

/* A tensor whose shape or place is known only as the model runs. */
struct own_tensor {
  void* data;
  /* The block of the heap that it has a reference to, or NULL. */
  void* block;
  int64_t rank, shape[OWN_MOST_RANK];
};

/* An input or an output. Up to `item_bytes`, it is the header's `topi_ext_port`. */
struct own_port {
  const char *name, *dtype;
  int64_t rank;
  const int64_t* shape;
  const char* const* size_names;
  int64_t item_bytes, dlpack_code;
};

struct own_description {
  /* For Python, as JSON. */
  const char* signature;
  int64_t inputs, outputs;
  /* The inputs, and then the outputs. */
  const struct own_port* ports;
  /* Keys and values in turn, and then NULL. */
  const char* const* metadata;
  const uint64_t* weights;
  uint64_t weight_words, checksum, arena_bytes;
};

/* Called after each kernel, with its number and the elements of its result. */
typedef void own_observer(int64_t step, int64_t elements);

/* One caller's working memory. */
struct own_model {
  struct own_caller caller;
  const void* weights;
  own_observer* observer;
  /* The inputs, and then the outputs. */
  struct own_tensor tensors[];
};

/* The compiler writes these three. `tensors` holds the inputs, and gets the outputs. */
extern const struct own_description own_description;
int own_host(void* arena, const void* weights, struct own_tensor* tensors);
int own_check_cpu(void);

/* `weights` is NULL for the library's own. */
struct own_model* own_new_model(int threads, const void* weights);
/* The caller sets the inputs in `model->tensors`. Gives 0, or an error's status. */
int own_run_model(struct own_model* model);
void own_delete_model(struct own_model* model);
/* Gives a tensor, whose shape is set, memory of its own. Anything but 0 is a failure. */
int own_reserve(struct own_tensor* tensor, int64_t item_bytes);
/* Gives 0, or an error's status if no memory could hold the tensor. */
int own_tensor_bytes(const struct own_tensor* tensor, int64_t item_bytes, uint64_t* bytes);
/* Writes sizes as "(1, 3, height)". `names`, or any of them, may be NULL. */
const char* own_shape_text(char text[256], int64_t rank, const int64_t* shape,
                           const char* const* names);
