/* What compiled code needs as it runs: errors, memory and threads. It uses libc alone.

   Users need no C compiler, so these files are kept in `generated` as LLVM IR too. Run
   `make runtime` after a change. That IR serves every 64-bit Linux, so the code may not define a
   variadic function, pass a struct by value, or rely on the size of a libc type. */
#ifndef OWN_RUNTIME_H
#define OWN_RUNTIME_H

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A kernel for C programs includes these files, and makes their functions static. */
#ifndef OWN
#define OWN
#endif

/* errors.c and thread_local.c */

enum { OWN_BAD_ARGUMENT = 1, OWN_NO_MEMORY = 2, OWN_OLD_CPU = 3, OWN_DAMAGED = 4 };

struct own_error {
  int status;
  char message[1020];
};

struct own_thread {
  struct own_error last_error;
  /* Set between `own_enter` and `own_leave`. */
  struct own_caller* caller;
};

OWN struct own_thread* own_thread(void);
static inline struct own_error* own_error(void) { return &own_thread()->last_error; }
static inline struct own_caller* own_caller(void) { return own_thread()->caller; }

/* Records an error, and gives its status. */
#define OWN_FAIL(why, ...) \
  (snprintf(own_error()->message, sizeof own_error()->message, __VA_ARGS__), \
   own_error()->status = (why))
OWN void own_raise_parts(const char* kind, const char** parts, int32_t count);
OWN int own_raise(const char* kind, const char* message);

/* limits.c. `root` is put before the paths of /proc and /sys. */

/* The CPUs that the process may run on, which may be more than the calling thread's. */
OWN void own_cpus(cpu_set_t* cpus);
OWN int own_cores(const char* root);
OWN uint64_t own_memory_limit(const char* root);

/* memory.c */

enum { OWN_ALIGNMENT = 64, OWN_SIZE_CLASSES = 65 };

/* One thread's memory. It keeps the blocks that are given back, since new pages are slow. */
struct own_heap {
  struct own_block* used;
  /* By the number of bits in their size. */
  struct own_block* spare[OWN_SIZE_CLASSES];
  uint64_t bytes;
};

/* NULL, with an error, if there is no room. The block has one reference. */
OWN void* own_take(struct own_heap* heap, uint64_t bytes);
/* Whether an address lies in a block that is in use. */
OWN int own_holds(const struct own_heap*, const void* data);
OWN void own_retain(void* data);
OWN void own_release(struct own_heap* heap, void* data);
/* Releases every block but the `kept` newest, whatever references it has. */
OWN void own_release_all(struct own_heap* heap, int kept);
/* Frees the spare blocks that have gone unused for a few calls of this function. */
OWN void own_trim(struct own_heap* heap);
/* Frees every block. `at_once` hands their pages to the system, which malloc may not. */
OWN void own_clear(struct own_heap* heap, int at_once);

/* threads.c */

enum { OWN_MOST_THREADS = 1024 };

/* A thread that runs kernels. Between `own_enter` and `own_leave`, they use its heap. */
struct own_caller {
  struct own_heap heap;
  /* The most threads for a loop, its own included; and the cores that all callers share. */
  int threads, cores;
  int workers;
  struct own_caller* outer;
};

OWN void own_enter(struct own_caller* caller);
OWN void own_leave(struct own_caller* caller);
/* A caller of several threads must be one of the pool's users. The workers end with the last. */
OWN void own_open_pool(void);
OWN void own_close_pool(void);

/* TVM's TVMParallelGroupEnv, and the body of one of its parallel loops. */
struct own_group {
  void* barrier;
  int32_t tasks;
};
typedef int own_body(int task, struct own_group* group, void* closure);

/* In place of TVMBackendParallelLaunch, TVMBackendAllocWorkspace and TVMBackendFreeWorkspace. */
OWN int own_launch(own_body* body, void* closure, int unused);
OWN void* own_allocate(int device, int number, uint64_t bytes, int code, int bits);
OWN int own_free(int device, int number, void* data);

#endif
