package device_test

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

var hostOnly = jit.Source{
	Name:    "host.cu",
	Kernels: []string{"gate", "relay", "leavers", "neighbour", "order", "deep", "mode", "count"},
	Text: `
typedef unsigned long long u64;
using namespace goccl::host;

static void await(u64* word, u64 value) {
  while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value) yield();
}

__global__ void gate(u64* open) { await(open, 1); }

// Threads take turns, last first, so all must be running together.
__global__ void relay(u64* baton, u64 first, u64 runners, u64 laps) {
  u64 me = first + gridDim.x * blockDim.x - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
  for (u64 turn = me; turn < runners * laps; turn += runners) {
    await(baton, turn);
    jitter();
    __atomic_store_n(baton, turn + 1, __ATOMIC_RELEASE);
  }
}

// One thread returns after each round.
__global__ void leavers(u64* out) {
  __shared__ unsigned arrived[1024];
  for (unsigned round = 0; round <= threadIdx.x; round++) {
    if (threadIdx.x == round) arrived[round] = 0;
    __syncthreads();
    arrived[round]++;
    bool stayers = __syncthreads_and(threadIdx.x >= round);
    if (threadIdx.x == round) out[round] = stayers ? arrived[round] : 0;
  }
}

// Without the barrier, this is right only if the threads run in order.
__global__ void neighbour(u64* out, u64 value, bool barrier) {
  __shared__ u64 shared;
  if (threadIdx.x == 0) shared = value;
  if (barrier) __syncthreads();
  out[threadIdx.x] = shared;
}

__global__ void order(u64* log) {
  for (int i = 0; i < 8; i++) {
    jitter();
    log[++log[0]] = threadIdx.x;
  }
}

// Keeps a large frame, and numbers in registers, across switches.
__global__ void deep(u64* out) {
  volatile u64 frame[16000];
  for (int i = 0; i < 16000; i++) frame[i] = threadIdx.x;
  double sum = 0;
  for (int i = 0; i < 16000; i += 1000) {
    __syncthreads();
    sum += frame[i] + 0.5;
    yield();
  }
  out[threadIdx.x] = sum;
}

__global__ void mode(u64* out) { *out = checking(); }

__global__ void count(u64* word) { __atomic_fetch_add(word, 1, __ATOMIC_RELAXED); }
`,
}

func onHosts(t *testing.T, test func(*rig)) {
	for _, name := range []string{"host", "host:check"} {
		t.Run(name, func(t *testing.T) { test(newRig(t, name, hostOnly)) })
	}
}

// block keeps a stream busy until open is called.
func (r *rig) block(s device.Stream) (open func()) {
	r.Helper()
	p := r.pinned(8)
	open = sync.OnceFunc(func() { (*atomic.Uint64)(unsafe.Pointer(&p.Bytes[0])).Store(1) })
	r.Cleanup(open)
	r.launch(s, "gate", 1, 1, p.Ptr)
	return open
}

func TestHostThreadsWaitForEachOther(t *testing.T) {
	onHosts(t, func(r *rig) {
		for _, shape := range [][2]int{{1, 7}, {64, 1}, {3, 4}} {
			baton, runners := r.words(1), shape[0]*shape[1]
			r.launch(r.stream, "relay", shape[0], shape[1], baton, 0, runners, 2)
			r.sync(r.stream)
			r.want(baton, uint64(2*runners))
		}
	})
}

func TestHostKernelsHoldNoProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	onHosts(t, func(r *rig) {
		const ranks, laps = 8, 10
		baton, threads := r.words(1), r.dev.Info().Threads
		var streams []device.Stream
		for rank := range ranks {
			streams = append(streams, r.newStream())
			r.launch(streams[rank], "relay", 1, threads, baton, rank*threads, ranks*threads, laps)
			runtime.GC() // stops the world, which a kernel on a Go thread could prevent
		}
		for _, s := range streams {
			r.sync(s)
		}
		r.want(baton, uint64(ranks*threads*laps))
	})
}

func TestHostBarrierForgetsThreadsThatReturned(t *testing.T) {
	onHosts(t, func(r *rig) {
		out := r.words(6)
		r.launch(r.stream, "leavers", 1, 6, out)
		r.sync(r.stream)
		r.want(out, 6, 5, 4, 3, 2, 1)
	})
}

func TestHostFibersKeepTheirState(t *testing.T) {
	onHosts(t, func(r *rig) {
		out := r.words(3)
		r.launch(r.stream, "deep", 1, 3, out)
		r.sync(r.stream)
		r.want(out, 8, 24, 40)
	})
}

func TestHostLargestShape(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	word := r.words(1)
	r.launch(r.stream, "count", 70, 1024, word)
	r.sync(r.stream)
	r.want(word, 70*1024)
}

func TestCheckingExposesMissingBarrier(t *testing.T) {
	r := newRig(t, "host:check", hostOnly)
	threads := r.dev.Info().Threads
	out := r.words(threads)
	for _, barrier := range []bool{true, false} {
		wrong := 0
		for value := uint64(1); value <= 20; value++ {
			r.launch(r.stream, "neighbour", 1, threads, out, value, barrier)
			r.sync(r.stream)
			if !slices.Equal(r.read(out, threads), slices.Repeat([]uint64{value}, threads)) {
				wrong++
			}
		}
		if barrier != (wrong == 0) {
			t.Errorf("with barrier %t, %d of 20 results were wrong", barrier, wrong)
		}
	}
}

func TestCheckingFollowsItsSeed(t *testing.T) {
	order := func(name string) []uint64 {
		r := newRig(t, name, hostOnly)
		log := r.words(33)
		r.launch(r.stream, "order", 1, 4, log)
		r.sync(r.stream)
		return r.read(log+8, 32)
	}
	turns := func(order []uint64) int { return len(slices.Compact(slices.Clone(order))) }
	plain, first, again, second := order("host"), order("host:check=1"), order("host:check=1"), order("host:check=2")
	if turns(plain) != 4 || turns(first) <= 4 {
		t.Errorf("jitter must switch threads in checking mode only: %v, then %v", plain, first)
	}
	if !slices.Equal(first, again) || slices.Equal(first, second) {
		t.Errorf("seeds 1, 1 and 2 gave\n%v\n%v\n%v", first, again, second)
	}
}

func TestCheckingBelongsToTheStream(t *testing.T) {
	plain, checking := newRig(t, "host", hostOnly), newRig(t, "host:check", hostOnly)
	out := plain.words(2)
	plain.launch(plain.stream, "mode", 1, 1, out)
	plain.launch(checking.stream, "mode", 1, 1, out+8)
	plain.sync(plain.stream)
	plain.sync(checking.stream)
	plain.want(out, 0, 1)
}
