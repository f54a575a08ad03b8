package nvls_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/nvls"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/check"
	"github.com/goccl/goccl/check/checktest"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/testing/fakecuda"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/internal/testing/reference"
	"github.com/goccl/goccl/internal/testing/testenv"
	"github.com/goccl/goccl/jit"
)

var (
	byName    = goccl.WithAlgorithm("nvls")
	inProcess = []ranktest.Mode{ranktest.Host, ranktest.Checking, ranktest.GPU}
)

// gpus returns the visible GPUs, or ends the test.
func gpus(t *testing.T) (all []device.Info) {
	for {
		dev, err := device.Open(fmt.Sprintf("cuda:%d", len(all)), 0)
		if err != nil {
			if all == nil {
				testenv.MissingGPU(t, err)
			}
			return all
		}
		all = append(all, dev.Info())
		if err := dev.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

// keepsPromises demands that the suite ran nvls, on the kind of switch that is meant.
func keepsPromises(t *testing.T, cfg goccl.Config, opts check.Options, emulated bool) {
	opts.Algorithms = []string{"nvls"}
	report := checktest.Run(t, cfg, opts)
	for _, result := range report {
		if result.Outcome == check.Refused {
			t.Error(result)
		}
	}
	if marked := strings.Contains(report.String(), "nvls (emulated)"); marked != emulated {
		t.Errorf("the report is marked as emulated: %v, want %v", marked, emulated)
	}
}

// everyKind tries all types and ops.
var everyKind = check.Options{Full: true, Promises: []check.Promise{check.AnyData, check.SameBits}}

func TestPromisesOnEmulatedSwitch(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	for _, cfg := range []goccl.Config{
		{Size: 1, Device: "host"}, {Size: 4, Device: "host"}, {Size: 3, Device: "host:check"}, {Size: 3, Device: "cuda"}, {Size: 8, Device: "cuda"},
	} {
		t.Run(fmt.Sprintf("%d_ranks,%s", cfg.Size, cfg.Device), func(t *testing.T) {
			if cfg.Device == "cuda" {
				gpus(t)
			}
			keepsPromises(t, cfg, check.Options{}, true)
		})
	}
	t.Run("every kind,cuda", func(t *testing.T) {
		gpus(t)
		keepsPromises(t, goccl.Config{Size: 3, Device: "cuda"}, everyKind, true)
	})
}

func TestRealSwitch(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "")
	if all := gpus(t); len(all) > 1 && all[0].Multicast {
		keepsPromises(t, goccl.Config{Size: len(all), Device: "cuda"}, check.Options{}, false)
		keepsPromises(t, goccl.Config{Size: len(all), Device: "cuda"}, everyKind, false)
		return
	}
	ranktest.Job{Size: 2}.Run(t, []ranktest.Mode{ranktest.GPU}, jit.Source{}, func(r *ranktest.Rank) {
		err := goccl.Prepare[float32](r.Comm, goccl.Sum, byName)
		refused(r, err, "nvls needs a switch", "multicast")
		t.Logf("there is no switch here, so only the refusal is tested: %v", err)
	})
}

func refused(r *ranktest.Rank, err error, parts ...string) {
	if r.Refused(err, parts...); !errors.Is(err, errors.ErrUnsupported) {
		r.Fatalf("%v does not match errors.ErrUnsupported", err)
	}
	r.Meet()
}

func TestRefusals(t *testing.T) {
	host := []ranktest.Mode{ranktest.Host}
	t.Setenv("GOCCL_NVLS", "")
	ranktest.Job{Size: 2}.Run(t, host, jit.Source{}, func(r *ranktest.Rank) {
		refused(r, goccl.Prepare[float32](r.Comm, goccl.Sum, byName), "nvls needs a switch", "no multicast")
	})
	t.Setenv("GOCCL_NVLS", "emulate")
	ranktest.Job{Size: 4, RanksPerNode: 2}.Run(t, host, jit.Source{}, func(r *ranktest.Rank) {
		refused(r, goccl.Prepare[float32](r.Comm, goccl.Sum, byName), "nvls runs on one node")
	})
	ranktest.Job{Size: 3}.Run(t, host, jit.Source{}, func(r *ranktest.Rank) {
		c := r.Comm
		refused(r, goccl.Prepare[uint8](c, goccl.Sum, byName), "nvls cannot do Sum of uint8", "8-bit")
		refused(r, goccl.Prepare[int32](c, goccl.Prod, byName), "Prod of int32", "multiply")
		refused(r, goccl.Prepare[float32](c, goccl.Max, byName), "Max of float32", "only add")
		refused(r, goccl.Prepare[goccl.BFloat16](c, goccl.Min, byName), "Min of bfloat16", "NaN")
		refused(r, goccl.Prepare[goccl.Float16](c, goccl.Avg, byName), "Avg of float16", "round")
		b, err := goccl.Alloc[float32](c, 8)
		r.OK(err)
		for _, width := range []int{3, 16} {
			refused(r, goccl.AllReduce(c, b, b, goccl.Sum, byName, goccl.WithTuning(algorithms.Tuning{Width: width})), "no width")
		}
	})
}

// reduceInPlace checks one call on values that differ by rank, index and seed.
func reduceInPlace[T goccl.Element](r *ranktest.Rank, b *goccl.Buffer[T], op goccl.Op, width, seed int) {
	kind := algorithms.Kind{Type: goccl.TypeOf[T](), Op: op}
	data, terms := reference.Data{Kind: kind, Ranks: r.Size(), Seed: uint64(seed)}, make([]uint64, r.Size())
	var mine, want []byte
	for i := range b.Len() {
		for rank := range terms {
			terms[rank] = data.At(rank, i)
		}
		mine = reference.Append(kind.Type, mine, terms[r.Rank()])
		want = reference.Append(kind.Type, want, reference.Reduce(kind, terms))
	}
	r.OK(r.Device().Write(b.Ptr(), mine))
	r.OK(goccl.AllReduce(r.Comm, b, b, op, byName, goccl.WithTuning(algorithms.Tuning{Width: width})))
	r.Meet()
	if r.OK(r.Device().Read(mine, b.Ptr())); !slices.Equal(mine, want) {
		r.Fatalf("%v of %d × %v at %#x, with width %d, is wrong", op, b.Len(), kind.Type, b.Ptr(), width)
	}
}

func everyWidth[T goccl.Element](r *ranktest.Rank, op goccl.Op) {
	b, err := goccl.Alloc[T](r.Comm, 20_003)
	r.OK(err)
	for width := 1; width <= 8; width *= 2 {
		reduceInPlace(r, b, op, width, width)
		reduceInPlace(r, b.Slice(1, 20_000), op, width, -width)
	}
}

func TestEveryWidth(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	ranktest.Job{Size: 3}.Run(t, append(inProcess, ranktest.HostProcesses), jit.Source{}, func(r *ranktest.Rank) {
		everyWidth[float32](r, goccl.Avg)
		everyWidth[goccl.Float16](r, goccl.Sum)
		everyWidth[goccl.BFloat16](r, goccl.Sum)
		everyWidth[int32](r, goccl.Min)
	})
}

func TestOnlyBoundAndAlignedBuffersAvoidTheScratch(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	ranktest.Job{Size: 2}.Run(t, inProcess, jit.Source{}, func(r *ranktest.Rank) {
		old, err := goccl.Alloc[float32](r.Comm, 1001)
		r.OK(errors.Join(err, goccl.Prepare[float32](r.Comm, goccl.Sum, byName)))
		later, err := goccl.Alloc[float32](r.Comm, 9<<20)
		r.OK(err)
		ordinary, err := goccl.Wrap[float32](r.Comm, old.Ptr(), old.Len())
		r.OK(err)
		scratch, err := r.Scratch(r.Ctx, "nvls", 8<<20)
		r.OK(err)
		for i, c := range []struct {
			buffer *goccl.Buffer[float32]
			staged bool
		}{{old, false}, {later.Slice(4, 1000), false}, {old.Slice(2, 1000), true}, {ordinary, true}} {
			r.Write(scratch.Ptr(), 0)
			r.Meet()
			reduceInPlace(r, c.buffer, goccl.Sum, 0, i)
			if staged := r.Read(scratch.Ptr(), 1)[0] != 0; staged != c.staged {
				r.Fatalf("buffer %d went through the scratch: %v, want %v", i, staged, c.staged)
			}
		}
	})
}

// The stand-in runs no kernel. It checks the size of each launch's arguments, and that every GPU has
// bound memory behind each multicast address among them.
func TestLaunchesOnTheStandIn(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "")
	t.Setenv("GOCCL_LOG", "error")
	build(t, nvls.New().(algorithms.Sourcer).Source(algorithms.Kind{Type: algorithms.Float32}, hopper, 8), hopper)
	fakecuda.Run(t, fakecuda.Config{Multicast: true}, func(m *fakecuda.Machine) {
		ranktest.Job{Size: 8}.Run(t, []ranktest.Mode{ranktest.GPU}, jit.Source{}, func(r *ranktest.Rank) {
			bound, err := goccl.Alloc[float32](r.Comm, 1<<18)
			r.OK(errors.Join(err, goccl.Prepare[float32](r.Comm, goccl.Sum, byName)))
			if r.Rank() == 3 {
				m.Fail("cuMulticastBindMem", 3, 1, fakecuda.OutOfMemory)
			}
			unbound, err := goccl.Alloc[float32](r.Comm, 9<<20)
			r.OK(err)
			r.Meet()
			before := m.Calls(r.Rank())
			for _, b := range []*goccl.Buffer[float32]{bound, bound.Slice(4, 9), bound.Slice(1, 9), bound.Slice(1<<18, 1<<18), unbound} {
				r.OK(goccl.AllReduce(r.Comm, b, b, goccl.Sum, byName))
			}
			r.Meet() // no kernel keeps a peer from closing
			after := m.Calls(r.Rank())
			if r.SwitchMode() != channel.RealSwitch || after["cuLaunchKernelEx"] != before["cuLaunchKernelEx"]+5 || after["cuMulticastBindMem"] != 3 {
				r.Fatalf("the mode is %d, and the driver's calls went from %v to %v", r.SwitchMode(), before, after)
			}
		})
	})
}
