/* The runtime of the kernels and models that LLVM compiles into this process's memory. */
#include "ffi.h"

#define OWN_FUNCTION(name) \
  int __tvm_ffi_##name(void* self, struct own_any* given, int32_t count, struct own_any* result)

static void* _Atomic own_callers[OWN_SHELVES];

/* LLVM cannot load thread-local variables that way, so a key takes their place. */
static pthread_key_t own_key;

OWN_FUNCTION(start) {
  own_open_pool(); /* For good. */
  if (!pthread_key_create(&own_key, free)) return 0;
  TVMFFIErrorSetRaisedFromCStr("RuntimeError", "the process has no key for thread-local data left");
  return -1;
}

struct own_thread* own_thread(void) {
  static struct own_thread last_resort;
  struct own_thread* own = pthread_getspecific(own_key);
  if (!own && (own = calloc(1, sizeof *own))) pthread_setspecific(own_key, own);
  return own ? own : &last_resort;
}

/* call(threads, cores, kernel, *arguments) */
OWN_FUNCTION(call) {
  struct own_caller* caller = own_unshelve(own_callers);
  if (!caller && !(caller = calloc(1, sizeof *caller))) {
    OWN_FAIL(OWN_NO_MEMORY, "there is no memory to call a kernel");
    return own_raise_in_tvm();
  }
  caller->threads = (int)given[0].number, caller->cores = (int)given[1].number;
  own_error()->status = 0;
  own_enter(caller);
  int failed = TVMFFIFunctionCall(given[2].pointer, given + 3, count - 3, result);
  own_leave(caller);
  own_release_all(&caller->heap, 0);
  if (!own_shelve(own_callers, caller)) own_clear(&caller->heap, 1), free(caller);
  /* A kernel raises its other errors itself. */
  return failed && own_error()->status ? own_raise_in_tvm() : failed;
}

#define OWN_ADDRESS(function) \
  OWN_FUNCTION(address_of_##function) { \
    *result = (struct own_any){.type = OWN_INT, .number = (intptr_t)function}; \
    return 0; \
  }

OWN_ADDRESS(own_thread)
OWN_ADDRESS(own_raise)
OWN_ADDRESS(own_raise_parts)
OWN_ADDRESS(own_cores)
OWN_ADDRESS(own_memory_limit)
OWN_ADDRESS(own_take)
OWN_ADDRESS(own_holds)
OWN_ADDRESS(own_retain)
OWN_ADDRESS(own_release)
OWN_ADDRESS(own_release_all)
OWN_ADDRESS(own_trim)
OWN_ADDRESS(own_clear)
OWN_ADDRESS(own_enter)
OWN_ADDRESS(own_leave)
OWN_ADDRESS(own_open_pool)
OWN_ADDRESS(own_close_pool)
OWN_ADDRESS(own_launch)
OWN_ADDRESS(own_allocate)
OWN_ADDRESS(own_free)
