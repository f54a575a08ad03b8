package device_test

import (
	"math"
	"testing"
	"time"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// TestConformance holds every kind of device to the interface's documented behaviour.
func TestConformance(t *testing.T) {
	cases := []struct {
		name string
		run  func(*rig)
	}{
		{"Info", testInfo},
		{"Shapes", testShapes},
		{"Arguments", testArguments},
		{"Barriers", testBarriers},
		{"BadLaunch", testBadLaunch},
		{"BadImage", testBadImage},
		{"Memory", testMemory},
		{"Pinned", testPinned},
		{"BadMemory", testBadMemory},
		{"StreamOrder", testStreamOrder},
		{"CopyAndStore", testCopyAndStore},
		{"Events", testEvents},
		{"Follow", testFollow},
		{"ClosedStream", testClosedStream},
		{"CloseDevice", testCloseDevice},
		{"Goroutines", testGoroutines},
		{"Replay", testReplay},
		{"FailedCapture", testFailedCapture},
		{"SyncDuringCapture", testSyncDuringCapture},
		{"FollowDuringCapture", testFollowDuringCapture},
		{"Segments", testSegments},
		{"BadSegments", testBadSegments},
		{"ExportAlloc", testExportAlloc},
		{"ExportMapping", testExportMapping},
		{"Borrow", testBorrow},
		{"AfterClose", testAfterClose},
		{"BesideWaitingKernel", testBesideWaitingKernel},
	}
	for _, name := range []string{"host", "host:check", "cuda"} {
		t.Run(name, func(t *testing.T) {
			newRig(t, name, portable) // skips once for all the cases
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) { c.run(newRig(t, name, portable)) })
			}
		})
	}
}

// The suite's kernels must build for a GPU even where none can run them.
func TestPortableKernelsBuildForGPU(t *testing.T) {
	image := build(t, device.Target{Kind: device.CUDA, Arch: "sm_90"}, portable)
	if len(image.Symbols) != len(portable.Kernels) {
		t.Errorf("built %v, want %q", image.Symbols, portable.Kernels)
	}
}

var portable = jit.Source{
	Name:    "portable.cu",
	Kernels: []string{"step", "places", "mixed<short, 7>", "barriers", "nothing", "await"},
	Text: `
typedef unsigned long long u64;

__device__ __forceinline__ u64 now() {
#ifdef GOCCL_HOST
  goccl::host::yield();
  return goccl::host::nanoseconds();
#else
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#endif
}

// Steps do not commute, so a word tells which ran and in what order.
__global__ void step(u64* word, u64 digit, u64 delay) {
  if (delay) {
    for (u64 start = now(); now() - start < delay;) {}
  }
  *word = *word * 10 + digit;
}

__global__ void places(u64* out) {
  bool flat = threadIdx.y + threadIdx.z + blockIdx.y + blockIdx.z == 0 &&
              blockDim.y * blockDim.z * gridDim.y * gridDim.z == 1;
  out[blockIdx.x * blockDim.x + threadIdx.x] +=
      flat * ((u64)gridDim.x << 48 | (u64)blockDim.x << 32 | blockIdx.x << 16 | threadIdx.x);
}

struct alignas(16) Table { u64 at[40]; };

template <class T, int N>
__global__ void __launch_bounds__(32)
mixed(char a, u64* __restrict__ out, T b, const __grid_constant__ Table table, double c, int d) {
  out[0] = a, out[1] = b, out[2] = table.at[0], out[3] = table.at[39], out[4] = c, out[5] = d + N;
}

// Passes values round the block, one place a round, and then takes four votes.
__global__ void barriers(u64* out, int rounds) {
  __shared__ u64 ring[1024];
  unsigned me = threadIdx.x, n = blockDim.x;
  u64 value = blockIdx.x * n + me;
  for (int i = 0; i < rounds; i++) {
    ring[me] = value;
    __syncthreads();
    value = ring[(me + 1) % n];
    __syncthreads();
  }
  value = value * 10 + !!__syncthreads_and(2);
  value = value * 10 + !!__syncthreads_and(me != n - 1);
  value = value * 10 + !!__syncthreads_or(me == n / 2 ? 4 : 0);
  value = value * 10 + !!__syncthreads_or(0);
  out[blockIdx.x * n + me] = value;
}

// Sets words[1] and waits for words[0]. It sets words[2] unless it gives up first.
__global__ void await(volatile u64* words, u64 patience) {
  words[1] = 1;
  for (u64 start = now(); !words[0];) {
    if (now() - start > patience) return;
  }
  words[2] = 1;
}

extern "C" __global__ void nothing() {}
`,
}

// slow is long enough that work which failed to wait for a step would overtake it.
const slow = 10 * time.Millisecond

var one = device.Shape{Blocks: 1, Threads: 1}

// step queues a kernel that appends a decimal digit to a word after a delay.
func (r *rig) step(s device.Stream, word uintptr, digit int, delay time.Duration) {
	r.Helper()
	r.launch(s, "step", 1, 1, word, digit, delay.Nanoseconds())
}

func testInfo(r *rig) {
	info := r.dev.Info()
	if info.Name == "" || info.Processors < 1 || info.Threads < 1 || info.VectorBytes < 16 || info.Granularity < 4096 {
		r.Errorf("implausible: %+v", info)
	}
	gpu := r.name == "cuda"
	if gpu != (info.Kind == device.CUDA) || gpu != (info.UUID != "") || gpu != (r.stream.Handle() != 0) {
		r.Errorf("%s has stream handle %#x and %+v", r.name, r.stream.Handle(), info)
	}
	if info.Checking != (r.name == "host:check") || (info.Threads == 1) != (r.name == "host") {
		r.Errorf("%s has %+v", r.name, info)
	}
}

func testShapes(r *rig) {
	for _, shape := range [][2]int{{1, 1}, {3, 1}, {1, 2}, {5, 33}, {2, 1024}, {64, 1}, {65, 3}, {500, 1}, {2, 7}} {
		blocks, threads := shape[0], shape[1]
		want := make([]uint64, blocks*threads+1) // nothing may write the last
		for i := range blocks * threads {
			want[i] = uint64(blocks<<48 | threads<<32 | i/threads<<16 | i%threads)
		}
		out := r.words(len(want))
		r.launch(r.stream, "places", blocks, threads, out)
		r.sync(r.stream)
		r.want(out, want...)
	}
}

type table [40]uint64

func (t table) PackArg(args *jit.Args) {
	args.Align(16)
	for _, word := range t {
		args.Uint64(word)
	}
}

func testArguments(r *rig) {
	out := r.words(7)
	args := r.pack(int8(1), out, int16(2), table{0: 3, 39: 4}, 5.0, int32(6))
	for _, padding := range []int{0, 4} {
		r.ok(r.dev.Zero(out, 56))
		padded := append(args[:len(args):len(args)], make([]byte, padding)...)
		r.step(r.stream, out+48, 9, slow)
		r.ok(r.stream.Launch(r.kernel("mixed<short, 7>"), one, padded))
		if padding > 0 {
			clear(padded) // Launch has its own copy
		}
		r.ok(r.stream.Launch(r.kernel("nothing"), one, nil))
		r.sync(r.stream)
		r.want(out, 1, 2, 3, 4, 5, 13, 9)
	}
}

func testBarriers(r *rig) {
	const blocks, rounds = 3, 5
	for _, threads := range []int{1, 2, 4, 37, 1024} {
		want := make([]uint64, blocks*threads)
		for i := range want {
			want[i] = uint64(i/threads*threads+(i+rounds)%threads)*10000 + 1010
		}
		out := r.words(len(want))
		r.launch(r.stream, "barriers", blocks, threads, out, int32(rounds))
		r.sync(r.stream)
		r.want(out, want...)
	}
}

func testBadLaunch(r *rig) {
	word := r.words(1)
	k, args := r.kernel("step"), r.pack(word, 1, 0)
	for _, shape := range []device.Shape{
		{}, {Blocks: 1}, {Threads: 1}, {Blocks: -1, Threads: 1}, {Blocks: 1, Threads: -1},
		{Blocks: 1, Threads: k.MaxThreads() + 1}, {Blocks: 1, Threads: 1<<32 + 1},
		{Blocks: 1<<32 + 1, Threads: 1}, {Blocks: math.MaxInt, Threads: 1},
	} {
		r.refused("a bad shape", r.stream.Launch(k, shape, args), "step")
	}
	for _, size := range []int{0, 23, 25, 1 << 20} {
		r.refused("arguments of the wrong size", r.stream.Launch(k, one, make([]byte, size)), "24")
	}
	r.refused("an unknown kernel", errorOf(r.module.Kernel("stop")), "stop", "step")
	r.refused("Launch(nil)", r.stream.Launch(nil, one, args))
	r.refused("Record(nil)", r.stream.Record(nil))
	r.refused("Wait(nil)", r.stream.Wait(nil))
	r.refused("Since(nil)", errorOf(r.newEvent().Since(nil)))
	r.refused("Follow(nil)", r.stream.Follow(r.Context(), nil))
	r.refused("Replay(nil)", r.stream.Replay(nil))
	r.refused("Capture(nil)", errorOf(r.stream.Capture(nil)))

	r.step(r.stream, word, 2, 0)
	r.sync(r.stream)
	r.want(word, 2)
}

func testBadImage(r *rig) {
	good := *build(r.T, r.dev.Info().Target, portable)
	empty, garbage, foreign, misnamed := good, good, good, good
	empty.Code = nil
	garbage.Code = []byte("not code\x00")
	foreign.Target.Kind = "abacus"
	misnamed.Symbols = map[string]string{"step": "absent"}
	for what, image := range map[string]*device.Image{
		"no image": nil, "no code": &empty, "garbage": &garbage, "another target": &foreign, "a wrong symbol": &misnamed,
	} {
		r.refused(what, errorOf(r.dev.Load(r.Context(), image)))
	}
}
