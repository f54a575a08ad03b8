// Counters that threads wait on, and the reference-counted memory that holds them.
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "hostrt.h"

enum { POLLS_PER_YIELD = 16 };

unsigned long long hostrt_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline void relax(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#else
  __asm__ volatile("isb");
#endif
}

// Sequential consistency orders a sleeper's mark on the futex before this load, and the writer's
// store before its look at the futex, so that one of them sees the other.
static inline int reached(hostrt_counter *counter, uint64_t target) {
  return __atomic_load_n(&counter->value, __ATOMIC_SEQ_CST) >= target;
}

static int spin(hostrt_counter *counter, uint64_t target) {
  for (unsigned long long start = 0;; sched_yield()) {
    for (int i = 0; i < POLLS_PER_YIELD; i++) {
      if (reached(counter, target)) return 1;
      relax();
    }
    unsigned long long now = hostrt_nanoseconds();
    if (!start) start = now;
    if (now - start > HOSTRT_SPIN) return 0;
  }
}

static void sleep_once(hostrt_counter *counter, uint64_t target, const struct timespec *limit) {
  uint32_t futex = __atomic_or_fetch(&counter->futex, 1, __ATOMIC_SEQ_CST);
  if (!reached(counter, target)) syscall(SYS_futex, &counter->futex, FUTEX_WAIT_PRIVATE, futex, limit, NULL, 0);
}

void hostrt_nap(hostrt_counter *counter, uint64_t target, long nanoseconds) {
  sleep_once(counter, target, &(struct timespec){.tv_nsec = nanoseconds});
}

void hostrt_sleep(hostrt_counter *counter, uint64_t target) {
  while (!reached(counter, target)) sleep_once(counter, target, NULL);
}

void hostrt_await(hostrt_counter *counter, uint64_t target) {
  if (!spin(counter, target)) hostrt_sleep(counter, target);
}

void hostrt_wake(hostrt_counter *counter) {
  uint32_t futex = __atomic_load_n(&counter->futex, __ATOMIC_SEQ_CST);
  if (!(futex & 1)) return;
  // If this fails, another waker has moved the futex on, and it must not go back.
  __atomic_compare_exchange_n(&counter->futex, &futex, futex + 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &counter->futex, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void hostrt_advance(hostrt_counter *counter, uint64_t value) {
  __atomic_store_n(&counter->value, value, __ATOMIC_SEQ_CST);
  hostrt_wake(counter);
}

hostrt_shared *hostrt_new_shared(uint64_t extra) {
  hostrt_shared *shared = aligned_alloc(HOSTRT_LINE, HOSTRT_LINE + extra);
  if (shared) *shared = (hostrt_shared){.holders = 1};
  return shared;
}

void hostrt_release(hostrt_shared *shared) {
  // Orders every holder's use before the free.
  if (__atomic_sub_fetch(&shared->holders, 1, __ATOMIC_ACQ_REL) == 0) free(shared);
}
