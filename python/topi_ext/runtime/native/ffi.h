/* The little of tvm-ffi's and DLPack's C interfaces that we use. */
#ifndef OWN_FFI_H
#define OWN_FFI_H

#include "runtime.h"

/* TVMFFIAny, and the types that it may hold. */
struct own_any {
  int32_t type, unused;
  union {
    int64_t number;
    void* pointer;
  };
};
enum { OWN_INT = 1, OWN_DLTENSOR = 7, OWN_TENSOR_OBJECT = 70 };

/* DLTensor. A tensor object has one after its header. */
struct own_dltensor {
  void* data;
  int32_t device, number, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t offset;
};
enum { OWN_CPU = 1, OWN_OBJECT_HEADER = 24 };

/* Weak, so that a library which calls them also loads where there is no TVM. */
#define OWN_FFI __attribute__((weak))
OWN_FFI void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message);
OWN_FFI int TVMFFIFunctionCall(void* function, struct own_any*, int32_t count, struct own_any*);
OWN_FFI int TVMFFIFunctionGetGlobal(const void* name, void** function);
OWN_FFI int TVMFFIObjectDecRef(void* object);
OWN_FFI int TVMFFITensorFromDLPack(void* managed, int32_t alignment, int32_t dense, void** tensor);

/* Hands the thread's last error to TVM. */
static inline int own_raise_in_tvm(void) {
  static const char* const kinds[] = {"", "ValueError", "MemoryError", "RuntimeError", "RuntimeError"};
  TVMFFIErrorSetRaisedFromCStr(kinds[own_error()->status], own_error()->message);
  return -1;
}

/* Working memory that no call is using. A call takes one, so that calls can run at once. */
enum { OWN_SHELVES = 64 };

static inline void* own_unshelve(void* _Atomic* shelves) {
  for (int n = 0; n < OWN_SHELVES; n++) {
    void* found = shelves[n] ? atomic_exchange(shelves + n, NULL) : NULL;
    if (found) return found;
  }
  return NULL;
}

/* Gives 0 if there is no room. */
static inline int own_shelve(void* _Atomic* shelves, void* given) {
  for (int n = 0; n < OWN_SHELVES; n++)
    if (atomic_compare_exchange_strong(shelves + n, &(void*){NULL}, given)) return 1;
  return 0;
}

#endif
