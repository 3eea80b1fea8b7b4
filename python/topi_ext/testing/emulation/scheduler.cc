// Runs a grid one block at a time, each thread on a fiber until it ends or has to wait.
// Never built with sanitizers, which cannot follow a change of stack.
#include "scheduler.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tvm/ffi/c_api.h>
#include <ucontext.h>

uint3 threadIdx, blockIdx, blockDim, gridDim;

// The linker marks the ends of the section that holds every static __shared__ array.
extern char __start_cuda_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_cuda_shared[] __attribute__((weak, visibility("hidden")));
extern "C" void __asan_unpoison_memory_region(void*, size_t) __attribute__((weak));

namespace emulation {

void* dynamic_shared;
int order;

namespace {

constexpr int kMaxThreads = 1024;
constexpr int64_t kMaxBlock[] = {1024, 1024, 64};
constexpr int64_t kMaxGrid[] = {0x7fffffff, 65535, 65535};
constexpr int64_t kMaxStaticBytes = 48 << 10;
// Above CUDA's 512 KiB of local memory. The odd part keeps the stacks in different cache sets.
constexpr size_t kStackBytes = (576 << 10) + 320;
constexpr uint64_t kPoison = ~uint64_t{0};  // NaN as any float, -1 as any integer

enum State { kReady, kAtBarrier, kAtExchange, kAtActiveMask, kDone };

struct Context {
  void* registers[5];
};

struct Thread {
  uint3 index;
  State state;
  Context* fiber;
  int line, source_lane;
  unsigned mask;
  uint64_t offer;
  Exchange answer;
};

pthread_mutex_t one_launch = PTHREAD_MUTEX_INITIALIZER;
const Launch* launch;
Thread threads[kMaxThreads], *running;
Context scheduler, fibers[kMaxThreads], *idle[kMaxThreads];
int thread_count, fiber_count, idle_count;
char* stacks;
char error[512];
uint64_t shuffle_state;

__attribute__((format(printf, 1, 2))) bool refuse(const char* format, ...) {
  int used = snprintf(error, sizeof error, "%.200s: ", launch->kernel);
  va_list values;
  va_start(values, format);
  vsnprintf(error + used, sizeof error - used, format, values);
  va_end(values);
  return false;
}

bool blame(const Thread& thread, int line, const char* what) {
  return refuse("%s at line %d of the CUDA source, in thread (%u, %u, %u) of block (%u, %u, %u)",
                what, line, thread.index.x, thread.index.y, thread.index.z, blockIdx.x, blockIdx.y,
                blockIdx.z);
}

// swapcontext makes a system call each time; the builtins only move three registers.
[[noreturn]] __attribute__((noinline)) void jump(Context* to) {
  __builtin_longjmp(to->registers, 1);
}

__attribute__((noinline)) void switch_context(Context* from, Context* to) {
  if (!__builtin_setjmp(from->registers)) jump(to);
}

void suspend(State state, int line) {
  running->state = state;
  running->line = line;
  switch_context(running->fiber, &scheduler);
}

// A fiber outlives its thread, so a kernel that never waits needs only one.
void serve_threads() {
  for (;;) {
    launch->thread(launch->arguments);
    idle[idle_count++] = running->fiber;
    suspend(kDone, 0);
  }
}

__attribute__((noinline)) void start_fiber() {
  static ucontext_t entry;
  getcontext(&entry);
  entry.uc_stack.ss_sp = stacks + fiber_count * kStackBytes;
  entry.uc_stack.ss_size = kStackBytes;
  makecontext(&entry, serve_threads, 0);
  running->fiber = &fibers[fiber_count++];
  setcontext(&entry);
}

__attribute__((noinline)) void resume(Thread& thread) {
  running = &thread;
  threadIdx = thread.index;
  if (!thread.fiber && idle_count) thread.fiber = idle[--idle_count];
  if (__builtin_setjmp(scheduler.registers)) return;
  if (running->fiber) jump(running->fiber);
  start_fiber();
}

template <class Predicate> unsigned lanes_where(const Thread* warp, int size, Predicate holds) {
  unsigned lanes = 0;
  for (int i = 0; i < size; i++) lanes |= unsigned(holds(warp[i])) << i;
  return lanes;
}

void release(Thread* warp, int size, unsigned lanes) {
  unsigned ballot = lanes & lanes_where(warp, size, [](auto& t) { return t.offer != 0; });
  for (int i = 0; i < size; i++) {
    if (!(lanes >> i & 1)) continue;
    int source = warp[i].source_lane;
    warp[i].answer = {lanes >> source & 1 ? warp[source].offer : kPoison, ballot, lanes};
    warp[i].state = kReady;
  }
}

// Completes one warp-level call, if any has all the lanes it needs.
bool release_some(Thread* warp, int size) {
  for (int i = 0; i < size; i++) {
    if (warp[i].state != kAtExchange) continue;
    unsigned mask = warp[i].mask;
    unsigned needed = mask & lanes_where(warp, size, [](auto& t) { return t.state != kDone; });
    unsigned arrived =
        lanes_where(warp, size, [&](auto& t) { return t.state == kAtExchange && t.mask == mask; });
    if (needed == arrived) return release(warp, size, arrived), true;
  }
  // The earliest line goes first, so that lanes which branched apart meet again.
  int line = INT32_MAX;
  for (int i = 0; i < size; i++)
    if (warp[i].state == kAtActiveMask && warp[i].line < line) line = warp[i].line;
  if (line == INT32_MAX) return false;
  auto is_there = [&](auto& t) { return t.state == kAtActiveMask && t.line == line; };
  return release(warp, size, lanes_where(warp, size, is_there)), true;
}

// The numbers below `size` (at most 32), in the order in which they run.
struct RunOrder {
  int at[kWarpSize];

  RunOrder(int size, bool backwards) {
    for (int i = 0; i < size; i++) at[i] = backwards ? size - 1 - i : i;
    for (int i = size - 1; order >= 2 && i > 0; i--) {
      shuffle_state = shuffle_state * 6364136223846793005u + 1442695040888963407u;
      int other = (shuffle_state >> 33) % (i + 1), own = at[i];
      at[i] = at[other], at[other] = own;
    }
  }
};

// Takes a warp as far as the next block-wide barrier.
bool run_warp(Thread* warp, int size, bool backwards) {
  do {
    const RunOrder lanes(size, backwards);
    for (int i = 0; i < size; i++) {
      Thread& thread = warp[lanes.at[i]];
      if (thread.state == kReady) resume(thread);
      if (*error) return false;
    }
  } while (release_some(warp, size));
  for (int i = 0; i < size; i++)
    if (warp[i].state == kAtExchange)
      return blame(warp[i], warp[i].line, "divergent warp call: a lane in the mask never arrives");
  return true;
}

// Not memset, which AddressSanitizer would stop at the gaps it leaves between arrays.
void poison(char* begin, char* end) {
  for (; end - begin >= 8; begin += 8) *reinterpret_cast<volatile uint64_t*>(begin) = kPoison;
  for (; begin < end; begin++) *static_cast<volatile char*>(begin) = char(kPoison);
}

bool run_block(bool backwards) {
  char* dynamic = static_cast<char*>(dynamic_shared);
  poison(__start_cuda_shared, __stop_cuda_shared);
  poison(dynamic, dynamic + launch->dynamic_bytes);
  for (int i = 0; i < thread_count; i++) threads[i].fiber = nullptr;
  int warps = (thread_count + kWarpSize - 1) / kWarpSize;
  for (;;) {
    for (int i = 0; i < thread_count; i++) threads[i].state = kReady;
    const RunOrder warp_order(warps, backwards);
    for (int i = 0; i < warps; i++) {
      int first = warp_order.at[i] * kWarpSize;
      int size = thread_count - first < kWarpSize ? thread_count - first : kWarpSize;
      if (!run_warp(threads + first, size, backwards)) return false;
    }
    for (int i = 1; i < thread_count; i++) {
      if (threads[i].line == threads[0].line) continue;
      Thread& waiting = threads[threads[0].state == kDone ? i : 0];
      return blame(waiting, waiting.line, "divergent barrier: not all threads reach it");
    }
    if (threads[0].state == kDone) return true;
  }
}

bool read_extents(const char* name, const int64_t* asked, const int64_t* limit, uint3& extents) {
  unsigned sizes[3];
  for (int i = 0; i < 3; i++) {
    if (asked[i] < 0 || asked[i] > limit[i])
      return refuse("%s.%c is %lld; the limit is %lld", name, "xyz"[i], (long long)asked[i],
                    (long long)limit[i]);
    sizes[i] = asked[i] ? asked[i] : 1;  // as TVM's CUDA runtime does
  }
  extents = {sizes[0], sizes[1], sizes[2]};
  return true;
}

bool within(const char* what, long long asked, long long limit) {
  return (asked >= 0 && asked <= limit) || refuse("%lld %s; the limit is %lld", asked, what, limit);
}

bool configure() {
  if (!read_extents("gridDim", launch->grid, kMaxGrid, gridDim) ||
      !read_extents("blockDim", launch->block, kMaxBlock, blockDim))
    return false;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  return within("threads a block", thread_count, kMaxThreads) &&
         within("threads a block", thread_count, launch->max_threads) &&
         within("bytes of static shared memory", launch->static_bytes, kMaxStaticBytes) &&
         within("bytes of dynamic shared memory", launch->dynamic_bytes,
                launch->max_shared_bytes - launch->static_bytes);
}

void run_blocks() {
  for (unsigned i = 0; i < unsigned(thread_count); i++)
    threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
  fiber_count = idle_count = 0;
  // Any one order of threads hides half of the missing barriers, so blocks alternate. The first
  // runs backwards because the low threads usually produce what the others read.
  const uint64_t plane = uint64_t{gridDim.x} * gridDim.y, blocks = plane * gridDim.z;
  shuffle_state = order;
  for (uint64_t iteration = 0; iteration < blocks; iteration++) {
    const uint64_t n = order % 2 ? blocks - 1 - iteration : iteration;
    blockIdx = {unsigned(n % gridDim.x), unsigned(n % plane / gridDim.x), unsigned(n / plane)};
    if (!run_block((n + order) % 2 == 0)) return;
  }
}

void run_grid() {
  size_t bytes = thread_count * kStackBytes;
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return void(refuse("no memory for the threads' stacks"));
  madvise(mapping, bytes, MADV_NOHUGEPAGE);  // only the top of each stack is touched
  stacks = static_cast<char*>(mapping);
  if (posix_memalign(&dynamic_shared, 1024, launch->dynamic_bytes)) {
    refuse("no memory for dynamic shared memory");
  } else {
    run_blocks();
    free(dynamic_shared);
  }
  // Abandoned frames leave their guard zones behind.
  if (*error && __asan_unpoison_memory_region) __asan_unpoison_memory_region(mapping, bytes);
  munmap(mapping, bytes);
}

}  // namespace

int run(const Launch& requested) {
  pthread_mutex_lock(&one_launch);
  launch = &requested;
  *error = 0;
  if (configure()) run_grid();
  int status = *error ? -1 : 0;
  if (status) TVMFFIErrorSetRaisedFromCStr("RuntimeError", error);
  pthread_mutex_unlock(&one_launch);
  return status;
}

int lane() { return (running - threads) % kWarpSize; }

void barrier(int line) { suspend(kAtBarrier, line); }

Exchange exchange(unsigned mask, uint64_t value, int source_lane, int line) {
  if (!(mask >> lane() & 1)) fault(line, "warp call from a lane outside its mask");
  running->mask = mask;
  running->offer = value;
  running->source_lane = source_lane & (kWarpSize - 1);
  suspend(kAtExchange, line);
  return running->answer;
}

unsigned active_lanes(int line) {
  suspend(kAtActiveMask, line);
  return running->answer.lanes;
}

void fault(int line, const char* what) {
  blame(*running, line, what);
  jump(&scheduler);
}

}  // namespace emulation
