/* What a kernel asks of TVM's runtime, in libc alone. OWN(x) is a name of this kernel's own. */
#include <math.h> /* So that a kernel cannot take the name of a function that it calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HIDDEN __attribute__((visibility("hidden")))

enum { OWN_BAD_ARGUMENT = 1, OWN_NO_MEMORY = 2, OWN_OLD_CPU = 3 };
enum { OWN_ALIGNMENT = 64, OWN_MOST_ARRAYS = 64 };

/* Errors */

static _Thread_local char own_message[400];
static _Thread_local int own_status;

#define OWN_REFUSE(...) (snprintf(own_message, sizeof own_message, __VA_ARGS__), OWN_BAD_ARGUMENT)

const char* OWN(error)(void) { return own_message; }

HIDDEN void OWN(_raise)(const char* kind, const char** parts, int32_t count) {
  /* A kernel raises other kinds for its arguments. */
  own_status = strcmp(kind, "RuntimeError") ? OWN_BAD_ARGUMENT : OWN_OLD_CPU;
  own_message[0] = 0;
  for (int32_t n = 0; n < count; n++)
    strncat(own_message, parts[n], sizeof own_message - 1 - strlen(own_message));
}

/* Memory. A kernel that fails frees nothing, so each thread keeps a list of its blocks. */

struct own_block {
  struct own_block* older;
};

static _Thread_local struct own_block* own_blocks;
static _Thread_local uint64_t own_refused_bytes;

static void* own_allocate(int device, int number, uint64_t bytes, int code, int bits) {
  void* block;
  if (bytes > PTRDIFF_MAX / 2 || posix_memalign(&block, OWN_ALIGNMENT, OWN_ALIGNMENT + bytes)) {
    own_refused_bytes = bytes ? bytes : 1;
    return NULL;
  }
  ((struct own_block*)block)->older = own_blocks;
  own_blocks = block;
  return (char*)block + OWN_ALIGNMENT;
}

static int own_release(int device, int number, void* data) {
  struct own_block* block = (void*)((char*)data - OWN_ALIGNMENT);
  struct own_block** link = &own_blocks;
  while (*link != block) link = &(*link)->older;
  *link = block->older;
  free(block);
  return 0;
}

static void own_release_since(struct own_block* mark) {
  while (own_blocks != mark) own_release(0, 0, (char*)own_blocks + OWN_ALIGNMENT);
}

HIDDEN void* OWN(_allocate) = (void*)own_allocate;
HIDDEN void* OWN(_release) = (void*)own_release;

/* Threads */

static void (*_Atomic own_parallel_for)(void*, int, void (*)(void*, int), void*);
static void* _Atomic own_pool;
static _Atomic int own_threads;

void OWN(set_parallel_for)(void (*parallel_for)(void*, int, void (*)(void*, int), void*),
                           void* pool, int threads) {
  own_parallel_for = parallel_for, own_pool = pool, own_threads = threads;
}

/* TVM's TVMParallelGroupEnv. */
struct own_group {
  void* barrier;
  int32_t count;
};

struct own_job {
  int (*part)(int, struct own_group*, void*);
  void* closure;
  struct own_group group;
  _Atomic int failed;
  _Atomic uint64_t refused_bytes;
};

static void own_task(void* given, int n) {
  struct own_job* job = given;
  struct own_block* mark = own_blocks;
  own_refused_bytes = 0;
  if (job->part(n, &job->group, job->closure)) {
    own_release_since(mark);
    job->failed = 1, job->refused_bytes = own_refused_bytes;
  }
}

static int own_launch(int (*part)(int, struct own_group*, void*), void* closure, int wanted) {
  int threads = own_threads, shared = own_parallel_for && threads > 1;
  struct own_job job = {part, closure, {NULL, shared ? threads : 1}};
  if (shared)
    own_parallel_for(own_pool, threads, own_task, &job);
  else
    own_task(&job, 0);
  own_refused_bytes = job.refused_bytes;
  return -job.failed;
}

HIDDEN void* OWN(_launch) = (void*)own_launch;

/* The call */

struct own_array {
  const char* name;
  void* data;
  uint8_t code, bits;
  int32_t rank;
  double shape[8];
};

/* DLPack's DLTensor, and tvm-ffi's TVMFFIAny. */
struct own_tensor {
  void* data;
  int32_t device, number, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
};

struct own_any {
  int32_t type, unused;
  union {
    void* pointer;
    int64_t bits;
  };
};

enum { OWN_CPU = 1, OWN_TENSOR = 7 };

HIDDEN int OWN(_kernel)(void*, struct own_any*, int32_t, struct own_any*);

static inline int own_is_bad_size(const char* name, int64_t size) {
  if (size >= 0 && size <= INT32_MAX) return 0;
  return OWN_REFUSE("%s must be from 0 to %d, got %lld", name, INT32_MAX, (long long)size);
}

static inline int own_has_remainder(const char* name, int64_t size, int divisor) {
  if (size % divisor == 0) return 0;
  return OWN_REFUSE("%s must divide by %d, got %lld", name, divisor, (long long)size);
}

static int own_call(struct own_array* arrays, int inputs, int count) {
  struct own_tensor tensors[OWN_MOST_ARRAYS];
  struct own_any arguments[OWN_MOST_ARRAYS], result = {0};
  int64_t shapes[OWN_MOST_ARRAYS][8];
  double written = 0;
  for (int n = 0; n < count; n++) {
    struct own_array* a = arrays + n;
    double bytes = a->bits / 8, span = bytes;
    for (int axis = 0; axis < a->rank; axis++) {
      bytes *= a->shape[axis], span *= a->shape[axis] ? a->shape[axis] : 1;
      if (span > 0x1p48 || span > PTRDIFF_MAX)
        return OWN_REFUSE("with these sizes, %s is larger than any memory", a->name);
      shapes[n][axis] = (int64_t)a->shape[axis];
    }
    if (bytes && !a->data) return OWN_REFUSE("%s is NULL", a->name);
    written += n < inputs ? 0 : bytes;
    tensors[n] = (struct own_tensor){a->data, OWN_CPU, 0, a->rank, a->code, a->bits, 1, shapes[n]};
    arguments[n] = (struct own_any){OWN_TENSOR, 0, {tensors + n}};
  }
  if (!written) return 0;
  struct own_block* mark = own_blocks;
  own_refused_bytes = 0, own_status = OWN_BAD_ARGUMENT;
  if (OWN(_kernel)(NULL, arguments, count, &result) == 0) return 0;
  own_release_since(mark);
  if (!own_refused_bytes) return own_status;
  snprintf(own_message, sizeof own_message, "cannot allocate %llu bytes of scratch memory",
           (unsigned long long)own_refused_bytes);
  return OWN_NO_MEMORY;
}

