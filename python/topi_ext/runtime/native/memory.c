/* A thread's heap, which serves a kernel's scratch space and a model's tensors. */
#include "runtime.h"

#include <sys/mman.h>

/* The data follows, `OWN_ALIGNMENT` bytes on. */
struct own_block {
  struct own_block* next;
  uint64_t bytes;
  int references, idle;
};

/* Reading the limit on memory takes a few system calls, so small blocks go without. */
enum { OWN_CHECKED_BYTES = 1 << 24, OWN_IDLE_TRIMS = 8, OWN_LARGEST_PAGE = 1 << 16 };

static struct own_block* own_block_of(void* data) {
  return (struct own_block*)((char*)data - OWN_ALIGNMENT);
}

/* Takes the block that `link` points to off its list. */
static struct own_block* own_unlink(struct own_block** link) {
  struct own_block* block = *link;
  *link = block->next;
  return block;
}

static void own_push(struct own_block** list, struct own_block* block) {
  block->next = *list;
  *list = block;
}

static int own_size_class(uint64_t bytes) { return bytes ? 64 - __builtin_clzll(bytes) : 0; }

static void own_make_spare(struct own_heap* heap, struct own_block** link) {
  struct own_block* block = own_unlink(link);
  own_push(heap->spare + own_size_class(block->bytes), block);
}

static void own_discard(struct own_heap* heap, struct own_block** link, int at_once) {
  struct own_block* block = own_unlink(link);
  uintptr_t start = ((uintptr_t)block + OWN_LARGEST_PAGE) & -(uintptr_t)OWN_LARGEST_PAGE;
  uintptr_t stop = ((uintptr_t)block + block->bytes) & -(uintptr_t)OWN_LARGEST_PAGE;
  heap->bytes -= block->bytes;
  if (at_once && start < stop) madvise((void*)start, stop - start, MADV_DONTNEED);
  free(block);
}

static struct own_block* own_new_block(struct own_heap* heap, uint64_t bytes) {
  /* Linux would grant too much, and kill the process later. */
  uint64_t limit = bytes < OWN_CHECKED_BYTES ? UINT64_MAX : own_memory_limit("");
  if (bytes > limit || bytes > PTRDIFF_MAX / 2) return NULL;
  void* block = NULL;
  int largest = OWN_SIZE_CLASSES - 1;
  while (heap->bytes + bytes > limit ||
         posix_memalign(&block, OWN_ALIGNMENT, OWN_ALIGNMENT + bytes)) {
    while (largest >= 0 && !heap->spare[largest]) largest--;
    if (largest < 0) return NULL;
    own_discard(heap, heap->spare + largest, 1);
  }
  heap->bytes += bytes;
  ((struct own_block*)block)->bytes = bytes;
  return block;
}

OWN void* own_take(struct own_heap* heap, uint64_t bytes) {
  /* A block of a much larger class is left for a request that needs it. */
  struct own_block **fitting = NULL, **outgrown = NULL;
  int class = own_size_class(bytes);
  for (int n = class; n <= class + 2 && n < OWN_SIZE_CLASSES && !fitting; n++)
    for (struct own_block** link = heap->spare + n; *link; link = &(*link)->next) {
      if ((*link)->bytes < bytes) outgrown = link;
      else if (!fitting || (*link)->bytes < (*fitting)->bytes) fitting = link;
    }
  if (!fitting && outgrown) own_discard(heap, outgrown, 1);
  struct own_block* block = fitting ? own_unlink(fitting) : own_new_block(heap, bytes);
  if (!block) {
    OWN_FAIL(OWN_NO_MEMORY, "cannot allocate %llu bytes of scratch memory",
             (unsigned long long)bytes);
    return NULL;
  }
  block->references = 1, block->idle = 0;
  own_push(&heap->used, block);
  return (char*)block + OWN_ALIGNMENT;
}

OWN int own_holds(const struct own_heap* heap, const void* data) {
  for (const struct own_block* block = heap->used; block; block = block->next)
    if ((uintptr_t)data - (uintptr_t)block < OWN_ALIGNMENT + block->bytes) return 1;
  return 0;
}

OWN void own_retain(void* data) { own_block_of(data)->references++; }

OWN void own_release(struct own_heap* heap, void* data) {
  struct own_block *block = own_block_of(data), **link = &heap->used;
  if (--block->references) return;
  while (*link != block) link = &(*link)->next;
  own_make_spare(heap, link);
}

OWN void own_release_all(struct own_heap* heap, int kept) {
  struct own_block** link = &heap->used;
  while (kept--) link = &(*link)->next;
  while (*link) own_make_spare(heap, link);
}

OWN void own_trim(struct own_heap* heap) {
  for (int n = 0; n < OWN_SIZE_CLASSES; n++)
    for (struct own_block** link = heap->spare + n; *link;) {
      if (++(*link)->idle > OWN_IDLE_TRIMS) own_discard(heap, link, 1);
      else link = &(*link)->next;
    }
}

OWN void own_clear(struct own_heap* heap, int at_once) {
  own_release_all(heap, 0);
  for (int n = 0; n < OWN_SIZE_CLASSES; n++)
    while (heap->spare[n]) own_discard(heap, heap->spare + n, at_once);
}
