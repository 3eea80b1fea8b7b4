/* Gives a plain C kernel the threads and the errors of the TVM runtime that loads it.
   OWN(x) is a name of that kernel's own. */
#include <stdint.h>

/* TVM's TVMParallelGroupEnv. */
struct group {
  void* barrier;
  int32_t count;
};

/* Weak, so that a library also loads where the runtime hides them. It then has one thread. */
__attribute__((weak)) int TVMBackendParallelLaunch(int (*)(int, struct group*, void*), void*, int);
__attribute__((weak)) void TVMAPISetLastError(const char*);

const char* OWN(error)(void);
void OWN(set_parallel_for)(void (*)(void*, int, void (*)(void*, int), void*), void*, int);

struct loop {
  int count;
  void (*task)(void*, int);
  void* job;
};

static int run_tasks(int worker, struct group* group, void* given) {
  struct loop* loop = given;
  for (int n = worker; n < loop->count; n += group->count) loop->task(loop->job, n);
  return 0;
}

static void parallel_for(void* pool, int count, void (*task)(void*, int), void* job) {
  struct loop loop = {count, task, job};
  TVMBackendParallelLaunch(run_tasks, &loop, 0);
}

static int count_workers(int worker, struct group* group, void* count) {
  if (worker == 0) *(int*)count = group->count;
  return 0;
}

/* Called before each run, since the pool can be resized. */
int OWN(attach)(void) {
  int threads = 1;
  if (TVMBackendParallelLaunch) TVMBackendParallelLaunch(count_workers, &threads, 0);
  OWN(set_parallel_for)(parallel_for, 0, threads);
  return 0;
}

int OWN(report)(int status) {
  if (status && TVMAPISetLastError) TVMAPISetLastError(OWN(error)());
  return status;
}
