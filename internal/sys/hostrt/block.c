// Schedules a block's threads, and serves the calls that kernels make through goccl/host.h.
#include "block.h"

#include <sched.h>
#include <time.h>

typedef struct {
  const hostrt_entry *launch;
  hostrt_movable *movable; // if it is set, the fields below are not used
  hostrt_fiber *fibers;
  void *home; // the OS thread's own stack pointer
  // order[0, ready) can run, order[ready, live) are at the barrier, and order[current] is running.
  uint16_t *order;
  uint32_t ready, live, current;
  int votes, result; // of the barrier that is filling, and of the last one
  uint32_t yields;    // since the core was last offered to other OS threads
  uint32_t jitters;   // since the last barrier
  uint64_t random;
} block;

// The initial-exec model puts these at the same distance from every thread's thread pointer.
static __thread hostrt_words words __attribute__((tls_model("initial-exec")));
static __thread block self __attribute__((tls_model("initial-exec")));

// Returns a number below limit, from a SplitMix64 sequence.
static uint32_t draw(uint32_t limit) {
  uint64_t x = self.random += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return (x >> 32) * limit >> 32;
}

static void resume(uint32_t current, void **from) {
  self.current = current;
  words.thread = self.order[current];
  hostrt_fiber *next = &self.fibers[words.thread];
  if (from != &next->sp) hostrt_switch(from, next->sp);
}

static void **running(void) { return &self.fibers[words.thread].sp; }

// Runs another of the ready threads, of which there must be one.
static void pass(void) {
  uint32_t step = 1 + (words.checking ? draw(self.ready - 1) : 0);
  resume((self.current + step) % self.ready, running());
}

// Moves the running thread to order[ready], just outside the ready ones.
static void stand_aside(void) {
  self.order[self.current] = self.order[--self.ready];
  self.order[self.ready] = words.thread;
}

// Runs a ready thread, opening the barrier if every live thread is at it.
static void run_next(void **from) {
  if (self.ready == 0) {
    self.ready = self.live;
    self.result = self.votes;
    self.votes = 0;
    self.jitters = 0;
  }
  resume(words.checking ? draw(self.ready) : self.current % self.ready, from);
}

static int barrier(int vote) {
  self.votes |= vote;
  stand_aside();
  run_next(running());
  return self.result; // the next barrier cannot open before this thread arrives
}

static void yield(void) {
  if (self.movable) { // self is not used afterwards: it may be another OS thread's
    hostrt_switch(&self.movable->fiber.sp, self.movable->home);
    return;
  }
  if (++self.yields >= self.ready) {
    self.yields = 0;
    sched_yield();
  }
  if (self.ready > 1) pass();
}

// The odds of leaving the core fall with each call until the next barrier. So a signal after a
// barrier is often late, while a loop over a million packets is delayed only about ten times.
static void jitter(void) {
  if (draw(16 + self.jitters++) == 0) {
    if (draw(4)) {
      sched_yield();
    } else {
      nanosleep(&(struct timespec){.tv_nsec = 1 + draw(50000)}, NULL); // timer slack adds 50 µs
    }
  }
  if (self.ready > 1 && draw(4) == 0) pass();
}

static void call_kernel(void) {
  ((void (*)(const char *))self.launch->target)((const char *)self.launch + HOSTRT_LINE);
}

static void fiber_main(void) {
  call_kernel();
  stand_aside();
  self.order[self.ready] = self.order[--self.live];
  if (self.live == 0) hostrt_switch(running(), self.home);
  run_next(running());
}

static void run_fibers(void) {
  uint16_t order[HOSTRT_THREADS];
  for (uint32_t i = 0; i < words.threads; i++) {
    order[i] = i;
    self.fibers[i].sp = hostrt_prepare(&self.fibers[i], fiber_main);
  }
  self.order = order;
  self.ready = self.live = words.threads;
  run_next(&self.home);
  self.order = NULL;
}

void hostrt_run_block(hostrt_fibers *fibers, const hostrt_entry *launch, uint32_t index,
                      int checking, uint64_t seed) {
  words = (hostrt_words){0, index, launch->threads, launch->blocks, checking};
  self = (block){.launch = launch, .fibers = fibers->at, .random = seed + ((uint64_t)index << 32)};
  if (checking) jitter();
  if (launch->threads == 1) {
    call_kernel();
  } else {
    run_fibers();
  }
}

static void movable_main(void) {
  hostrt_movable *movable = self.movable; // the kernel may return on another OS thread
  call_kernel();
  movable->paused = 0;
  hostrt_switch(&movable->fiber.sp, movable->home);
}

int hostrt_run_movable(hostrt_movable *movable, const hostrt_entry *launch) {
  words = (hostrt_words){.threads = 1, .blocks = 1};
  self.launch = launch;
  self.movable = movable;
  if (!movable->paused) movable->fiber.sp = hostrt_prepare(&movable->fiber, movable_main);
  movable->paused = 1;
  hostrt_switch(&movable->home, movable->fiber.sp);
  return !movable->paused;
}

static char *thread_pointer(void) {
  char *pointer;
#if defined(__x86_64__)
  __asm__("mov %%fs:0, %0" : "=r"(pointer));
#else
  __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#endif
  return pointer;
}

void hostrt_bind(const hostrt_export *kernel) {
  if (kernel->runtime->barrier) return; // the library's kernels may be running
  long distance = (uintptr_t)&words - (uintptr_t)thread_pointer();
  *kernel->runtime = (hostrt_runtime){distance, barrier, yield, jitter, hostrt_nanoseconds};
}
