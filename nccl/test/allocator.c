// An allocator for PyTorch's memory pools. The preloaded library has the two functions that it calls.
#include <stddef.h>

int ncclMemAlloc(void **memory, size_t size);
int ncclMemFree(void *memory);

void *pool_allocate(size_t size, int device, void *stream) {
  void *memory;
  return ncclMemAlloc(&memory, size) ? NULL : memory;
}

void pool_free(void *memory, size_t size, int device, void *stream) {
  if (ncclMemFree(memory)) __builtin_trap();  // PyTorch has no way to hear of it
}
