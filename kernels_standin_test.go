package goccl_test

import (
	"errors"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/choice/builtin"
	"github.com/goccl/goccl/internal/sys/cudrv"
	"github.com/goccl/goccl/internal/testing/fakecuda"
	"github.com/goccl/goccl/internal/testing/ranktest"
)

// meet waits for the other ranks, and for no kernel.
func meet(t *testing.T, c *goccl.Comm) {
	t.Helper()
	succeeds(t, c.Group().Session().Barrier(t.Context()))
}

// receivePending runs body while a receive of another communicator seems to run on every GPU.
func receivePending(t *testing.T, m *fakecuda.Machine, c *goccl.Comm, body func()) {
	t.Helper()
	other := twin(t, c, builtin.Auto)
	defer other.Close()
	message := alloc[float32](t, other, 8)
	succeeds(t, goccl.PrepareTransfers(other, c.Rank()^1))
	if meet(t, c); c.Rank() == 0 {
		defer m.Hold()()
	}
	meet(t, c)
	succeeds(t, goccl.Recv(other, message, c.Rank()^1))
	defer time.AfterFunc(time.Minute, func() { c.Abort(errors.New("a call waits for the receive")) }).Stop()
	body()
	meet(t, c)
}

// loadCounter returns a function that checks how many modules a rank has loaded since its last call.
func loadCounter(t *testing.T, m *fakecuda.Machine, c *goccl.Comm) func(want int, when string) {
	before := m.Calls(c.Rank())["cuModuleLoadData"]
	return func(want int, when string) {
		t.Helper()
		now := m.Calls(c.Rank())["cuModuleLoadData"]
		if now-before != want {
			t.Errorf("rank %d loaded %d modules %s, want %d", c.Rank(), now-before, when, want)
		}
		before = now
	}
}

func TestStandInFirstCallPassesAPendingReceive(t *testing.T) {
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		b, loaded := alloc[float32](t, c, 8), loadCounter(t, m, c)
		sum := func() { succeeds(t, goccl.AllReduce(c, b, b, goccl.Sum, goccl.WithAlgorithm("oneshot"))) }
		receivePending(t, m, c, func() {
			launches := m.Calls(c.Rank())["cuLaunchKernelEx"]
			sum()
			if now := m.Calls(c.Rank())["cuLaunchKernelEx"]; now != launches+1 {
				t.Errorf("the first call made %d launches", now-launches)
			}
			succeeds(t, goccl.Prepare[float32](c, goccl.Sum, goccl.WithAlgorithm("oneshot")))
			sum()
		})
		loaded(0, "beside a receive")
		succeeds(t, c.Sync(t.Context()))
		sum()
		loaded(1, "in the first call on a quiet GPU")
	})
}

// The stand-in also checks the arguments of the kernel that multiplies, for each piece.
func TestStandInPremultipliesFloat8BesideAPendingReceive(t *testing.T) {
	t.Setenv("GOCCL_KERNELS", "general") // or the special kernels would be built for nothing
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		const share = 5 << 20
		b, x, loaded := alloc[goccl.Float8E4M3](t, c, c.Size()*share), alloc[goccl.Float8E4M3](t, c, 1), loadCounter(t, m, c)
		receivePending(t, m, c, func() {
			succeeds(t, goccl.Prepare[goccl.Float8E4M3](c, goccl.Sum, goccl.For(algorithms.ReduceScatter), goccl.WithDeviceScale(x)))
			launches := m.Calls(c.Rank())["cuLaunchKernelEx"]
			succeeds(t, goccl.ReduceScatter(c, b.Slice(c.Rank()*share, (c.Rank()+1)*share), b, goccl.Sum, goccl.WithDeviceScale(x)))
			if now := m.Calls(c.Rank())["cuLaunchKernelEx"]; now != launches+4 {
				t.Errorf("two pieces took %d launches", now-launches)
			}
		})
		loaded(0, "beside a receive")
	})
}

// With no cache, the special kernels are at hand only after a wait for the compiler.
func TestStandInOnlyPrepareAndCaptureWaitForTheCompiler(t *testing.T) {
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		if meet(t, c); c.Rank() == 0 {
			t.Setenv("GOCCL_CACHE_DIR", "off")
		}
		meet(t, c)
		loaded := loadCounter(t, m, c)
		succeeds(t, goccl.Prepare[int8](c, goccl.Sum, goccl.For(algorithms.Barrier)))
		loaded(1, "to prepare")
		b := alloc[int32](t, c, 8)
		sum := func() error { return goccl.AllReduce(c, b, b, goccl.Sum, goccl.WithAlgorithm("packet")) }
		succeeds(t, sum())
		loaded(0, "in a first call")
		graph, err := c.Stream().Capture(sum)
		succeeds(t, errors.Join(err, graph.Close()))
		loaded(1, "in a capture")
	})
}

func TestStandInGeneralKernelsServeWithoutACompiler(t *testing.T) {
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		if meet(t, c); c.Rank() == 0 {
			t.Setenv("GOCCL_NVRTC", "/absent")
		}
		meet(t, c)
		b, loaded := alloc[uint64](t, c, 8), loadCounter(t, m, c)
		succeeds(t, errors.Join(goccl.Prepare[uint64](c, goccl.Min), goccl.AllReduce(c, b, b, goccl.Min)))
		loaded(0, "with no compiler")
	})
}

// Another library can replay a receive on a stream that goccl does not know of.
func TestStandInLoadsNothingBesideAForeignGraph(t *testing.T) {
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		other := twin(t, c, builtin.Auto)
		defer other.Close()
		b, message := alloc[float32](t, c, 8), alloc[float32](t, other, 8)
		guest, err := device.NewGuest(other.Device())
		succeeds(t, errors.Join(err, goccl.PrepareTransfers(other, c.Rank()^1)))
		gpu, err := cudrv.Describe(c.Rank())
		succeeds(t, err)
		context, err := gpu.Retain()
		succeeds(t, err)
		stream, err := context.NewStream()
		succeeds(t, errors.Join(err, context.BeginCapture(stream), guest.Visit(uintptr(stream), func(s device.Stream) error {
			return goccl.Recv(other, message, c.Rank()^1, goccl.WithStream(s))
		})))
		graph, err := context.EndCapture(stream)
		succeeds(t, err)

		loaded, oneshot := loadCounter(t, m, c), goccl.WithAlgorithm("oneshot")
		succeeds(t, errors.Join(goccl.Prepare[float32](c, goccl.Sum, oneshot), goccl.AllReduce(c, b, b, goccl.Sum, oneshot)))
		loaded(0, "beside the graph")
		meet(t, c)
		succeeds(t, errors.Join(context.DestroyGraph(graph), other.Close(), goccl.AllReduce(c, b, b, goccl.Sum, oneshot)))
		loaded(1, "once the graph's communicator was closed")
	})
}

// The stand-in checks each launch's shape and the size of its arguments.
func TestStandInTakesEveryGeneralKernel(t *testing.T) {
	t.Setenv("GOCCL_KERNELS", "general")
	ranktest.OnStandIn(t, func(m *fakecuda.Machine, c *goccl.Comm) {
		b, loaded := alloc[float32](t, c, 1<<24), loadCounter(t, m, c)
		succeeds(t, goccl.Barrier(c))
		for _, n := range []int{4, 1 << 15, b.Len() / c.Size()} {
			all, mine := b.Slice(0, n*c.Size()), b.Slice(n*c.Rank(), n*c.Rank()+n)
			succeeds(t, errors.Join(goccl.AllReduce(c, all, all, goccl.Sum), goccl.ReduceScatter(c, mine, all, goccl.Max),
				goccl.AllGather(c, all, mine), goccl.AllToAll(c, all, all), goccl.Broadcast(c, all, all, 0), goccl.Reduce(c, all, all, goccl.Avg, 0)))
		}
		loaded(0, "after Init")
	})
}
