#include "loan.h"

// A nap's end takes a core from a rank for some microseconds, so naps are long. A launch that no
// waiter comes for starts after at most one of each kind. Timer slack adds 50 µs to both.
enum {
  NAP = 400000,        // nanoseconds between looks at a lent queue
  SECOND_LOOK = 20000, // the time that a waiter gets to come for a launch that was seen
  QUIET_NAPS = 25,     // with no launch, after which the thread sleeps until a push wakes it
};

// Acquire: orders what Go or a borrower did before it wrote the word.
static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

void hostrt_stand_by(hostrt_queue *queue) {
  uint64_t before = 0; // the loan at the last look
  for (int quiet = 0, left_before = 0;;) {
    // recalls is read first, so that a recall which the loan does not yet show ends the nap.
    uint64_t recalls = load(&queue->recalls.value), loan = load(&queue->loan);
    if (!(loan & (HOSTRT_LENT | HOSTRT_BORROWED))) return;
    uint64_t done = load(&queue->done->counter.value), queued = load(&queue->queued.value);
    int left = done != queued && !(loan & HOSTRT_BORROWED);
    // The exchange fails if a waiter has come since. Acquire orders the last borrower's work.
    if (left && left_before &&
        __atomic_compare_exchange_n(&queue->loan, &before, before & ~HOSTRT_LENT, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
      return;
    }
    quiet = done == queued && loan == before ? quiet + 1 : 0;
    before = loan;
    left_before = left;
    if (quiet > QUIET_NAPS) {
      hostrt_sleep(&queue->queued, queued + 1);
    } else {
      hostrt_nap(&queue->recalls, recalls + 1, left ? SECOND_LOOK : NAP);
    }
  }
}

#if defined(__x86_64__)
enum { RAISED = 0x3f }; // the bits of MXCSR that record exceptions
uint64_t hostrt_float_mode(void) { return __builtin_ia32_stmxcsr() & ~RAISED; }
void hostrt_set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode | (__builtin_ia32_stmxcsr() & RAISED)); }
#else
uint64_t hostrt_float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void hostrt_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
#endif
