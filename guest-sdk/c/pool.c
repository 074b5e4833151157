#include "pool.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "chanbox.h"

typedef struct block {
  struct block *previous;
  size_t size;
  max_align_t bytes[];
} block;

static block *newest_block;

void *cb_alloc(size_t size) {
  block *allocation = size < SIZE_MAX / 2 ? calloc(1, sizeof(block) + size) : nullptr;
  if (!allocation) abort();
  *allocation = (block){newest_block, size};
  newest_block = allocation;
  return allocation->bytes;
}

void *cb_resize(void *old, size_t size) {
  void *allocation = cb_alloc(size);
  if (!old) return allocation;
  size_t old_size = ((block *)((char *)old - offsetof(block, bytes)))->size;
  return memcpy(allocation, old, old_size < size ? old_size : size);
}

void cb_retain_pool(void) {
  // The WASI adapter allocates its permanent state from the pool on its first call, so force that call now.
  (void)time(nullptr);
  newest_block = nullptr;
}

cb_str cb_release(cb_str keep) {
  block *rest = newest_block;
  newest_block = nullptr;
  cb_str copy = {cb_alloc(keep.len), keep.len};
  if (keep.len > 0) memcpy(copy.ptr, keep.ptr, keep.len);
  while (rest) {
    block *previous = rest->previous;
    free(rest);
    rest = previous;
  }
  return copy;
}
