package device_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// Sync may run those of these kernels that take a CallHandle.
var calls = jit.Source{
	Name:    "calls.cu",
	Kernels: []string{"turn", "plain", "held", "flush", "collective"},
	Text: `
#include <goccl/call.h>
#ifndef SPINS
GOCCL_WAITS_YIELD;
#endif
using namespace goccl;
extern "C" int gettid();

struct Board {
  u64 baton, began, ended, runs;  // began and ended are OS threads
};

// Waits until the baton is at mine, and moves it on.
static void take(Board* b, u64 mine) {
#ifdef SHARES
  __shared__ volatile u64 kept;
  kept = mine;
#endif
  storeRelaxed(&b->began, gettid());
  fetchAddRelaxed(&b->runs, 1);
  while (loadAcquire(&b->baton) != mine) host::yield();
  storeRelaxed(&b->ended, gettid());
  storeRelease(&b->baton, mine + 1);
}

__global__ void turn(CallHandle, Board* b, u64 mine) { take(b, mine); }
__global__ void plain(u64, Board* b, u64 mine) { take(b, mine); }

__global__ void held(CallHandle, Board* b, Status* status) {
  storeRelaxed(&b->began, gettid());
  Watch{0, 0, status}.fail(Failure::aborted);
}

// Leaves twice the least float in runs, and then makes one OS thread flush such numbers to zero.
__global__ void flush(CallHandle, Board* b, u64 thread) {
  volatile float least = bitCast<float>(1);
  b->runs = bitCast<u32>(least + least);
  b->began = gettid();
  if (b->began != thread) return;
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" ::"r"(1ul << 24));
#endif
}

// Never launched: it is here for Call's own __shared__ memory, which must not keep Sync from the rest.
__global__ void collective(const CallHandle handle) {
  Call::run(handle, 0, [](Call& call) { return call.barrier(); });
}
`,
}

type board struct{ baton, began, ended, runs atomic.Uint64 }

// caller launches the kernels of calls from one OS thread, which ends with the test.
type caller struct {
	*rig
	*board
	ptr    uintptr
	thread uint64
}

func newCaller(t *testing.T, name string, source jit.Source) *caller {
	runtime.LockOSThread()
	r := newRig(t, name, source)
	p := r.pinned(int(unsafe.Sizeof(board{})))
	return &caller{r, (*board)(unsafe.Pointer(&p.Bytes[0])), p.Ptr, uint64(syscall.Gettid())}
}

// start launches a kernel whose first parameter is all zeros.
func (c *caller) start(s device.Stream, name string, last uint64) error {
	k, _ := c.module.Kernel(name) // Launch refuses nil
	sizes, _ := k.ParamSizes()
	return s.Launch(k, one, append(make([]byte, sizes[0]), bytesOf(uint64(c.ptr), last)...))
}

// blocking makes a call and waits for it, and reports whether it began on this thread.
func (c *caller) blocking(s device.Stream, name string, last uint64) bool {
	c.ok(errors.Join(c.start(s, name, last), s.Sync(context.Background())))
	return c.began.Load() == c.thread
}

// lend makes blocking calls until Sync runs them.
func (c *caller) lend(s device.Stream) {
	c.Helper()
	for start := time.Now(); !c.blocking(s, "turn", c.baton.Load()); {
		if time.Since(start) > 20*time.Second {
			c.Fatal("Sync runs no call")
		}
	}
}

// untilBorrowed repeats try until its kernel began on this thread, which a busy machine may prevent.
func (c *caller) untilBorrowed(try func()) {
	c.Helper()
	c.eventually("Sync begins the kernel", func() bool {
		c.lend(c.stream)
		c.began.Store(0)
		try()
		return c.began.Load() == c.thread
	})
}

func (c *caller) syncTimesOut() {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), 10*time.Millisecond)
	defer cancel()
	if err := c.stream.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) {
		c.Fatalf("got %v, want the context's error", err)
	}
}

func TestHostSyncLeavesOtherKernelsToTheStream(t *testing.T) {
	sharing, spinning := calls, calls
	sharing.Text, spinning.Text = "#define SHARES\n"+calls.Text, "#define SPINS\n"+calls.Text
	for what, c := range map[string]*caller{
		"plain kernel":         newCaller(t, "host", calls),
		"turn with __shared__": newCaller(t, "host", sharing),
		"turn that may spin":   newCaller(t, "host", spinning),
		"turn that is checked": newCaller(t, "host:check", calls),
	} {
		for range 20 {
			if c.blocking(c.stream, strings.Fields(what)[0], c.baton.Load()) {
				t.Fatalf("Sync ran a %s", what)
			}
		}
	}
}

// streamSwitches says how often each stream's thread has left its core.
func streamSwitches() (all string) {
	files, _ := filepath.Glob("/proc/self/task/*/status") // the pattern is good
	for _, file := range files {
		text, _ := os.ReadFile(file) // a thread may have ended
		if _, counts, _ := strings.Cut(string(text), "voluntary_ctxt_switches"); strings.Contains(string(text), "goccl-stream") {
			all += counts
		}
	}
	return all
}

func TestHostCallRunsThoughSyncNeverComes(t *testing.T) {
	c := newCaller(t, "host", calls)
	for _, asleep := range []bool{false, true} {
		c.lend(c.stream)
		if asleep {
			c.eventually("the idle stream's thread stays asleep", func() bool {
				before := streamSwitches()
				time.Sleep(20 * time.Millisecond)
				return streamSwitches() == before
			})
		}
		mine := c.baton.Load()
		c.ok(c.start(c.stream, "turn", mine))
		c.eventually("the call has run", func() bool { return c.baton.Load() > mine })
		c.sync(c.stream)
	}
}

func TestHostStreamFinishesWhatSyncLeft(t *testing.T) {
	c := newCaller(t, "host", calls)
	c.untilBorrowed(func() {
		mine, runs := c.baton.Load()+1, c.runs.Load()
		c.ok(c.start(c.stream, "turn", mine))
		c.syncTimesOut()
		c.baton.Store(mine)
		c.eventually("the call has ended", func() bool { return c.baton.Load() > mine })
		c.sync(c.stream)
		if n := c.runs.Load() - runs; n != 1 || c.ended.Load() == c.thread {
			t.Errorf("the kernel began %d times, and ended on thread %d; the caller's is %d", n, c.ended.Load(), c.thread)
		}
	})
}

func TestHostSyncLeavesAHeldKernel(t *testing.T) {
	c := newCaller(t, "host", calls)
	status := c.pinned(1024)
	hold := (*atomic.Uint64)(unsafe.Pointer(&status.Bytes[8]))
	defer hold.Store(0)
	c.untilBorrowed(func() {
		hold.Store(1)
		c.ok(c.start(c.stream, "held", uint64(status.Ptr)))
		c.syncTimesOut()
		hold.Store(0)
		c.sync(c.stream)
	})
}

func TestHostSyncKeepsTheCallersFloatModeOut(t *testing.T) {
	c := newCaller(t, "host", calls)
	c.untilBorrowed(func() { c.blocking(c.stream, "flush", c.thread) })
	c.untilBorrowed(func() { c.blocking(c.stream, "flush", 0) })
	c.want(c.ptr+24, 2)

	later := c.newStream() // its thread is started by one that flushes
	c.ok(errors.Join(c.start(later, "flush", 0), later.Sync(c.Context())))
	c.want(c.ptr+24, 2)
}

func TestHostOneGoroutineDrivesTwoRanks(t *testing.T) {
	c := newCaller(t, "host", calls)
	other := c.newStream()
	for range 3 {
		c.lend(c.stream)
		c.lend(other)
		first := c.baton.Load()
		c.ok(errors.Join(c.start(c.stream, "turn", first+1), c.start(other, "turn", first)))
		c.sync(c.stream)
		c.sync(other)
	}
}

// A call that ran twice, or out of turn, would wait for ever.
func TestHostCallsKeepTheirOrderWhoeverRunsThem(t *testing.T) {
	c := newCaller(t, "host", calls)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var next uint64
	call := func(s device.Stream) error {
		next++
		return c.start(s, "turn", next-1)
	}
	for range 30 { // a new stream is lent again sooner
		s := c.newStream()
		var helper sync.WaitGroup
		for range 200 {
			c.ok(call(s))
			switch rand.IntN(24) {
			case 0:
				c.ok(call(s))
			case 1:
				c.ok(errors.Join(c.stream.Follow(ctx, s), call(c.stream), s.Follow(ctx, c.stream)))
			case 2:
				c.idle(s)
			case 3:
				helper.Go(func() { _ = s.Sync(ctx) }) // the next line reports a failure
			}
			if c.ok(s.Sync(ctx)); c.baton.Load() != next || c.runs.Load() != next {
				t.Fatalf("after %d calls, %d have begun and %d ended", next, c.runs.Load(), c.baton.Load())
			}
		}
		c.ok(errors.Join(call(s), s.Close()))
		helper.Wait()
	}
}
