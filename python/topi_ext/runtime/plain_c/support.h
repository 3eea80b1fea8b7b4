/* What a kernel for C programs adds to the runtime. NAMED(x) is a name of this kernel's own. */
#include <math.h> /* So that a kernel cannot take the name of a function that it calls. */

#define HIDDEN __attribute__((visibility("hidden")))
#define OWN_REFUSE(...) OWN_FAIL(OWN_BAD_ARGUMENT, __VA_ARGS__)

enum { OWN_MOST_ARRAYS = 64 };

const char* NAMED(error)(void) { return own_error()->message; }

HIDDEN void NAMED(_raise)(const char* kind, const char** parts, int32_t count) {
  own_raise_parts(kind, parts, count);
}

/* Threads: those of the program's parallel-for if it has given one, and otherwise the pool's. */

typedef void own_parallel_for(void* pool, int count, void (*task)(void* job, int n), void* job);

static own_parallel_for* _Atomic own_given_for;
static void* _Atomic own_given_pool;
static _Atomic int own_given_threads, own_threads = 1, own_all_cores;

void NAMED(set_parallel_for)(own_parallel_for* parallel_for, void* pool, int threads) {
  own_given_for = parallel_for, own_given_pool = pool, own_given_threads = threads;
}

void NAMED(set_threads)(int threads) {
  own_all_cores = own_cores("");
  threads = threads > 0 ? threads : own_all_cores;
  if (threads > 1) own_open_pool();
  if (atomic_exchange(&own_threads, threads) > 1) own_close_pool();
}

static void own_given_task(void* given, int n) {
  struct own_job* job = given;
  struct own_caller caller = {.threads = 1};
  own_enter(&caller);
  own_run_task(job, n);
  own_leave(&caller);
  own_clear(&caller.heap, 0);
}

static int own_launch_either(own_body* body, void* closure, int unused) {
  if (!own_given_for || own_given_threads <= 1) return own_launch(body, closure, unused);
  struct own_error error;
  struct own_job job = {body, closure, {NULL, own_given_threads}, .error = &error};
  own_given_for(own_given_pool, job.group.tasks, own_given_task, &job);
  return own_outcome(&job);
}

HIDDEN void* NAMED(_launch) = (void*)own_launch_either;
HIDDEN void* NAMED(_allocate) = (void*)own_allocate;
HIDDEN void* NAMED(_release) = (void*)own_free;

/* The call */

struct own_array {
  const char* name;
  void* data;
  uint8_t code, bits;
  int32_t rank;
  double shape[8];
};

HIDDEN int NAMED(_kernel)(void*, struct own_any*, int32_t, struct own_any*);

static inline int own_is_bad_size(const char* name, int64_t size) {
  if (size >= 0 && size <= INT32_MAX) return 0;
  return OWN_REFUSE("%s must be from 0 to %d, got %lld", name, INT32_MAX, (long long)size);
}

static inline int own_has_remainder(const char* name, int64_t size, int divisor) {
  if (size % divisor == 0) return 0;
  return OWN_REFUSE("%s must divide by %d, got %lld", name, divisor, (long long)size);
}

static int own_call(struct own_array* arrays, int inputs, int count) {
  struct own_dltensor tensors[OWN_MOST_ARRAYS];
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
    tensors[n] = (struct own_dltensor){a->data, OWN_CPU, 0, a->rank, a->code, a->bits, 1, shapes[n]};
    arguments[n] = (struct own_any){.type = OWN_DLTENSOR, .pointer = tensors + n};
  }
  if (!written) return 0;
  struct own_caller caller = {.threads = own_given_for ? 1 : own_threads, .cores = own_all_cores};
  own_enter(&caller);
  int failed = NAMED(_kernel)(NULL, arguments, count, &result);
  own_leave(&caller);
  own_clear(&caller.heap, 0);
  return failed ? own_error()->status : 0;
}
