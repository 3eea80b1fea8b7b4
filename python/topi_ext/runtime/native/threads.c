/* The thread pool. Any number of callers share its workers.

   For each parallel loop, a caller offers a job to the workers that are free, and starts on it. The
   loop is cut into a few tasks for each thread. A thread takes its own, and then any that are left
   of the others'. So nobody waits for a worker that has not started, and a thread mostly finds its
   part of a tensor in its own cache, where the last loop left it.

   Every hand-over is under a lock, and atomics change only by exchange or addition. That is what
   ThreadSanitizer and helgrind can follow in a user's program. */
#include "runtime.h"

#include <signal.h>
#include <time.h>

enum { OWN_TASKS_EACH = 8, OWN_LOCK_TRIES = 200 };

/* Nanoseconds that a thread spins before it sleeps. */
enum {
  /* Past this, the worker that a caller waits for may itself be waiting for that caller's core. */
  OWN_CALLER_SPIN = 500000,
  OWN_SPIN_BETWEEN_LOOPS = 2000000,
  OWN_SPIN_BETWEEN_CALLS = 100000,
  /* The next layer mostly comes sooner, and a system call would make the worker late for it. */
  OWN_SPIN_BEFORE_YIELDING = 10000,
};

/* These have room for any processor's, and start as zeros. */
union own_mutex {
  pthread_mutex_t it;
  char room[48];
};
union own_condition {
  pthread_cond_t it;
  char room[48];
};

/* One thread's tasks, on a cache line of its own. The low half counts what their owner has asked
   for, from the front, and the high half what the others have, from the back. */
struct own_queue {
  _Alignas(64) _Atomic int asked;
};

struct own_job {
  own_body* body;
  void* closure;
  struct own_group group;
  int threads;
  struct own_queue* queues;
  /* The first thread to fail writes the error. */
  _Atomic int failed;
  struct own_error* error;
};

struct own_worker {
  union own_mutex lock;
  /* NULL while it is free. */
  struct own_job* _Atomic job;
  int16_t queue, has_started, sleeps, must_end;
  union own_condition offered, finished;
  pthread_t thread;
  struct own_caller caller;
};

static struct {
  /* The process that the rest describes. It is negated while that process sets the pool up. */
  _Atomic int process;
  union own_mutex lock;
  int users;
  /* The calls that are under way, and how many workers they could use. */
  _Atomic int calls;
  int wanted;
  int count;
  struct own_worker* workers[OWN_MOST_THREADS];
} own_pool;

static int64_t own_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int own_least_of(int a, int b) { return a < b ? a : b; }

/* Locks are held for a few instructions, and sleeping on one takes far longer. */
static void own_lock(union own_mutex* lock) {
  for (int n = 0; n < OWN_LOCK_TRIES; n++)
    if (!pthread_mutex_trylock(&lock->it)) return;
  pthread_mutex_lock(&lock->it);
}

static void own_unlock(union own_mutex* lock) { pthread_mutex_unlock(&lock->it); }

/* A job's tasks */

static void own_run_task(struct own_job* job, int task) {
  if (job->body(task, &job->group, job->closure) && !atomic_exchange(&job->failed, 1))
    *job->error = *own_error();
}

static void own_work(struct own_job* job, int first_queue) {
  for (int n = 0; n < job->threads; n++) {
    int queue = (first_queue + n) % job->threads;
    for (;;) {
      int asked = atomic_fetch_add(&job->queues[queue].asked, n ? 1 << 16 : 1);
      int front = asked & 0xffff, back = asked >> 16;
      if (front + back >= OWN_TASKS_EACH) break;
      own_run_task(job, queue * OWN_TASKS_EACH + (n ? OWN_TASKS_EACH - 1 - back : front));
    }
  }
}

/* Once all tasks are done, it makes the job's error the calling thread's. */
static int own_outcome(struct own_job* job) {
  if (job->failed) *own_error() = *job->error;
  return -job->failed;
}

/* A worker */

static void own_await_offer(struct own_worker* worker) {
  for (int64_t start = own_now(), waited = 0; !worker->job; waited = own_now() - start) {
    if (waited > (own_pool.calls ? OWN_SPIN_BETWEEN_LOOPS : OWN_SPIN_BETWEEN_CALLS)) break;
    if (waited > OWN_SPIN_BEFORE_YIELDING) sched_yield();
  }
  int was_offered = worker->job != NULL;
  own_lock(&worker->lock);
  /* After an offer that was taken back, it spins again rather than sleeps. */
  if (was_offered || worker->job || worker->must_end) return;
  worker->sleeps = 1;
  pthread_cond_wait(&worker->offered.it, &worker->lock.it);
  worker->sleeps = 0;
}

static void* own_serve(void* given) {
  struct own_worker* worker = given;
  own_thread()->caller = &worker->caller;
  for (;;) {
    own_await_offer(worker);
    struct own_job* job = worker->job;
    int must_end = worker->must_end, queue = worker->queue;
    worker->has_started = job != NULL;
    own_unlock(&worker->lock);
    if (must_end) return NULL;
    if (!job) continue;
    own_work(job, queue);
    own_release_all(&worker->caller.heap, 0); /* A task that fails frees nothing. */
    own_lock(&worker->lock);
    atomic_exchange(&worker->job, NULL);
    worker->has_started = 0;
    pthread_cond_broadcast(&worker->finished.it);
    own_unlock(&worker->lock);
  }
}

/* If the system refuses a thread, the others take its tasks. */
static int own_start_worker(void) {
  struct own_worker* worker;
  if (posix_memalign((void**)&worker, 64, sizeof *worker)) return 0;
  memset(worker, 0, sizeof *worker);
  /* Signals are the program's business, so a worker starts with them blocked. */
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  int refused = pthread_create(&worker->thread, NULL, own_serve, worker);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  if (refused) return free(worker), 0;
  cpu_set_t cpus;
  own_cpus(&cpus);
  pthread_setaffinity_np(worker->thread, sizeof cpus, &cpus);
  pthread_setname_np(worker->thread, "topi_ext");
  /* A batch thread never takes the core of the thread that woke it. */
  pthread_setschedparam(worker->thread, SCHED_BATCH, &(struct sched_param){0});
  own_pool.workers[own_pool.count++] = worker;
  return 1;
}

static void own_end_worker(struct own_worker* worker) {
  own_lock(&worker->lock);
  worker->must_end = 1;
  pthread_cond_signal(&worker->offered.it);
  own_unlock(&worker->lock);
  pthread_join(worker->thread, NULL);
  pthread_mutex_destroy(&worker->lock.it);
  own_clear(&worker->caller.heap, 1);
  free(worker);
}

/* The pool */

/* A forked child has none of the workers, and a lock that was held would stay so. */
static void own_lock_pool(void) {
  for (int process = getpid(), seen; (seen = own_pool.process) != process; sched_yield()) {
    if (seen == -process || !atomic_compare_exchange_strong(&own_pool.process, &seen, -process))
      continue;
    if (seen) {
      memset(&own_pool.lock, 0, sizeof own_pool.lock);
      own_pool.calls = own_pool.wanted = own_pool.count = 0;
    }
    atomic_exchange(&own_pool.process, process);
  }
  own_lock(&own_pool.lock);
}

OWN void own_open_pool(void) {
  own_lock_pool();
  own_pool.users++;
  own_unlock(&own_pool.lock);
}

OWN void own_close_pool(void) {
  own_lock_pool();
  if (!--own_pool.users)
    while (own_pool.count) own_end_worker(own_pool.workers[--own_pool.count]);
  own_unlock(&own_pool.lock);
}

/* A caller that asks for more threads than there are cores gets them. */
static int own_all_threads(const struct own_caller* caller) {
  int most = caller->cores > caller->threads ? caller->cores : caller->threads;
  return own_least_of(most, OWN_MOST_THREADS);
}

OWN void own_enter(struct own_caller* caller) {
  caller->outer = own_caller();
  own_thread()->caller = caller;
  if (caller->threads <= 1) return;
  caller->threads = own_least_of(caller->threads, OWN_MOST_THREADS);
  own_lock_pool();
  atomic_fetch_add(&own_pool.calls, 1);
  own_pool.wanted += caller->threads - 1;
  int most = own_least_of(own_pool.wanted, own_all_threads(caller) - 1);
  while (own_pool.count < most && own_start_worker()) continue;
  caller->workers = own_pool.count;
  own_unlock(&own_pool.lock);
}

OWN void own_leave(struct own_caller* caller) {
  own_thread()->caller = caller->outer;
  if (caller->threads <= 1) return;
  own_lock(&own_pool.lock);
  atomic_fetch_sub(&own_pool.calls, 1);
  own_pool.wanted -= caller->threads - 1;
  own_unlock(&own_pool.lock);
}

/* A parallel loop */

static int own_offer(struct own_worker* worker, struct own_job* job, int queue) {
  if (worker->job) return 0;
  own_lock(&worker->lock);
  int is_free = !worker->job;
  if (is_free) {
    worker->queue = (int16_t)queue;
    atomic_exchange(&worker->job, job);
    if (worker->sleeps) pthread_cond_signal(&worker->offered.it);
  }
  own_unlock(&worker->lock);
  return is_free;
}

/* Takes an offer back, or waits until the worker is done with it. */
static void own_withdraw(struct own_worker* worker, struct own_job* job) {
  own_lock(&worker->lock);
  if (worker->job == job && !worker->has_started) atomic_exchange(&worker->job, NULL);
  if (worker->job == job) {
    own_unlock(&worker->lock);
    for (int64_t start = own_now(); worker->job == job && own_now() - start < OWN_CALLER_SPIN;)
      continue;
    own_lock(&worker->lock);
    while (worker->job == job) pthread_cond_wait(&worker->finished.it, &worker->lock.it);
  }
  own_unlock(&worker->lock);
}

OWN int own_launch(own_body* body, void* closure, int unused) {
  struct own_caller* caller = own_caller();
  /* Each call that is under way has a core to itself, and the workers get the rest. */
  int room = caller->threads > 1 ? own_all_threads(caller) - own_pool.calls : 0;
  int workers = own_least_of(caller->workers, room);
  if (workers <= 0) return body(0, &(struct own_group){NULL, 1}, closure);

  int threads = own_least_of(caller->threads, workers + 1), helpers = 0;
  struct own_queue queues[threads];
  struct own_worker* helping[threads];
  struct own_error error;
  struct own_job job = {body, closure, {NULL, threads * OWN_TASKS_EACH}, threads, queues, 0, &error};
  for (int n = 0; n < threads; n++) atomic_init(&queues[n].asked, 0);
  for (int n = 0; n < workers && helpers < threads - 1; n++)
    if (own_offer(own_pool.workers[n], &job, helpers + 1)) helping[helpers++] = own_pool.workers[n];
  own_work(&job, 0);
  for (int n = 0; n < helpers; n++) own_withdraw(helping[n], &job);
  return own_outcome(&job);
}

OWN void* own_allocate(int device, int number, uint64_t bytes, int code, int bits) {
  return own_take(&own_caller()->heap, bytes);
}

OWN int own_free(int device, int number, void* data) {
  own_release(&own_caller()->heap, data);
  return 0;
}
