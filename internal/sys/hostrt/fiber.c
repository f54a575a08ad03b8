// Fibers' stacks, and the switch between them. swapcontext would cost a system call each time.
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

enum {
  STACK_BYTES = 256 << 10,
  COSTLY_GUARDS = 32,
};

// Before Linux 6.13 a guard page costs two of the 65530 mappings that a process may have. There,
// a large block guards its first stacks and a sample of the others.
static int guard(char *stack, uint32_t index) {
  size_t page = sysconf(_SC_PAGESIZE);
  if (madvise(stack, page, MADV_GUARD_INSTALL) == 0) return 0;
  if (index >= COSTLY_GUARDS && index % COSTLY_GUARDS) return 0;
  return mprotect(stack, page, PROT_NONE) ? errno : 0;
}

// Gives at[first] to at[end - 1] their stacks, in one mapping.
static int map_stacks(hostrt_fiber *at, uint32_t first, uint32_t end, size_t each) {
  size_t size = (end - first) * each;
  char *stacks = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stacks == MAP_FAILED) return errno;
  madvise(stacks, size, MADV_NOHUGEPAGE); // most stacks use one page
  for (uint32_t i = first; i < end; i++) {
    char *stack = stacks + (i - first) * each;
    int error = guard(stack, i);
    if (error) {
      munmap(stacks, size);
      return error;
    }
    at[i] = (hostrt_fiber){.stack = stack, .top = stack + each, .mapped = i == first ? size : 0};
  }
  return 0;
}

int hostrt_reserve_fibers(hostrt_fibers *fibers, uint32_t threads) {
  if (threads == 1 || threads <= fibers->count) return 0;
  int error = map_stacks(fibers->at, fibers->count, threads, STACK_BYTES);
  if (!error) fibers->count = threads;
  return error;
}

int hostrt_reserve_movable(hostrt_movable *movable) {
  return movable->fiber.mapped ? 0 : map_stacks(&movable->fiber, 0, 1, HOSTRT_THREAD_STACK);
}

void hostrt_free_movable(hostrt_movable *movable) {
  if (movable->fiber.mapped) munmap(movable->fiber.stack, movable->fiber.mapped);
}

void hostrt_free_fibers(hostrt_fibers *fibers) {
  for (uint32_t i = 0; i < fibers->count; i++) {
    if (fibers->at[i].mapped) munmap(fibers->at[i].stack, fibers->at[i].mapped);
  }
}

#define FUNCTION(name, body)                                                             \
  __asm__(".pushsection .text\n.p2align 4\n.globl " #name "\n.hidden " #name "\n.type " #name \
          ", %function\n" #name ":\n" body ".size " #name ", .-" #name "\n.popsection\n")

// A frame is the registers that a callee must keep. RESUME is the word that says where to go on.
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RESUME = 6 }; // the last word aligns the stack as a call would
FUNCTION(hostrt_switch,
         "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
         "mov %rsp, (%rdi)\n"
         "mov %rsi, %rsp\n"
         "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
         "ret\n");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RESUME = 11 };
FUNCTION(hostrt_switch,
         "sub sp, sp, 160\n"
         "stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]\n"
         "stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]\n"
         "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]\n"
         "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]\n"
         "mov x2, sp; str x2, [x0]\n"
         "mov sp, x1\n"
         "ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]\n"
         "ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]\n"
         "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]\n"
         "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
         "add sp, sp, 160\n"
         "ret\n");
#else
#error "goccl's host device needs amd64 or arm64"
#endif

void *hostrt_prepare(const hostrt_fiber *fiber, void (*start)(void)) {
  uintptr_t *frame = (uintptr_t *)fiber->top - FRAME_WORDS;
  memset(frame, 0, FRAME_WORDS * sizeof *frame);
  frame[RESUME] = (uintptr_t)start;
  return frame;
}
