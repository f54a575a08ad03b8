package api

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/internal/testing/reference"
	"github.com/goccl/goccl/internal/testing/testenv"
	"github.com/goccl/goccl/jit"
)

var hostAndGPU = []ranktest.Mode{ranktest.Host, ranktest.GPU}

type float8 interface {
	goccl.Float8E4M3 | goccl.Float8E5M2
	Float32() float32
}

var conversions = jit.Source{Name: "conversions.cu", Kernels: []string{"convert<goccl::Float8E4M3>", "convert<goccl::Float8E5M2>"}, Text: `
#include <goccl/float8.h>
template <class T>
__global__ void convert(T* narrowed, const float* floats, float* widened, goccl::u32 count) {
  for (goccl::u32 i = threadIdx.x; i < count; i += blockDim.x) {
    narrowed[i] = T::narrow(floats[i]);
    if (i < 256) widened[i] = T{goccl::u8(i)}.widen();
  }
}`}

// Rounding can tell floats apart only by their high 16 bits, and by whether any other bit is set. So
// these stand for all.
func everyFloat() (floats []float32) {
	for high := range uint32(1 << 16) {
		for _, low := range []uint32{0, 1, 0xffff} {
			floats = append(floats, math.Float32frombits(high<<16|low))
		}
	}
	return floats
}

func checkConversions[Q float8](r *ranktest.Rank, narrow func(float32) Q, kernel string) {
	typ, floats := goccl.TypeOf[Q](), everyFloat()
	in, narrowed, widened := holding(r, floats), holding(r, make([]Q, len(floats))), holding(r, make([]float32, 256))
	r.Launch(kernel, 1, narrowed, in, widened, uint32(len(floats)))
	for i, got := range contents(r, narrowed) {
		if x, want := floats[i], Q(reference.Round(typ, float64(floats[i]))); got != want || narrow(x) != want {
			r.Fatalf("%v as %v is %#x on the device and %#x in Go, want %#x", x, typ, got, narrow(x), want)
		}
	}
	for bits, onDevice := range contents(r, widened) {
		want := reference.Value(typ, uint64(bits))
		for _, got := range []float64{float64(onDevice), float64(Q(bits).Float32())} {
			if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
				r.Fatalf("%v %#x is %v on the device and %v in Go, want %v", typ, bits, onDevice, Q(bits).Float32(), want)
			}
		}
	}
}

func TestFloat8Conversions(t *testing.T) {
	ranktest.Job{Size: 1}.Run(t, hostAndGPU, conversions, func(r *ranktest.Rank) {
		checkConversions(r, goccl.NewFloat8E4M3, conversions.Kernels[0])
		checkConversions(r, goccl.NewFloat8E5M2, conversions.Kernels[1])
	})
	got := []float32{goccl.Float8E4M3(1).Float32(), goccl.Float8E4M3(0x7e).Float32(), goccl.Float8E5M2(1).Float32(), goccl.Float8E5M2(0x7b).Float32()}
	if want := []float32{0x1p-9, 448, 0x1p-16, 57344}; !slices.Equal(got, want) {
		t.Errorf("the ends of the ranges are %v, want %v", got, want)
	}
}

// checkFloat8 all-reduces the terms that at gives, and wants the reference's very bits.
func checkFloat8[Q float8](r *ranktest.Rank, op goccl.Op, algorithm string, count int, at func(rank, i int) uint64) {
	kind, terms := algorithms.Kind{Type: goccl.TypeOf[Q](), Op: op}, make([]uint64, r.Size())
	b := holding(r, generated(count, func(i int) Q { return Q(at(r.Rank(), i)) }))
	r.OK(goccl.AllReduce(r.Comm, b, b, op, goccl.WithAlgorithm(algorithm)))
	for i, got := range contents(r, b) {
		for rank := range terms {
			terms[rank] = at(rank, i)
		}
		if want := reference.Reduce(kind, terms); uint64(got) != want {
			r.Fatalf("%s: element %d, the %v of %v %#x, is %#x, want %#x", algorithm, i, op, kind.Type, terms, got, want)
		}
	}
}

// kernelSets runs body on the general kernels, which one compilation serves, and at the long level on
// the special ones too.
func kernelSets(t *testing.T, body func(t *testing.T)) {
	for set, level := range map[string]testenv.Level{"general": testenv.Default, "special": testenv.Long} {
		t.Run(set, func(t *testing.T) {
			testenv.NeedLevel(t, level)
			t.Setenv("GOCCL_KERNELS", set)
			body(t)
		})
	}
}

func TestFloat8EveryPair(t *testing.T) {
	kernelSets(t, func(t *testing.T) {
		ranktest.Job{Size: 2}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
			at := func(rank, i int) uint64 { return uint64(i >> (8 * rank) & 0xff) }
			for op := range goccl.Avg + 1 {
				checkFloat8[goccl.Float8E4M3](r, op, "oneshot", 1<<16, at)
				checkFloat8[goccl.Float8E5M2](r, op, "oneshot", 1<<16, at)
			}
		})
	})
}

// In float32 these sums are exact in any order, and rounding on the way would change most. The count
// fills slots, whose partial results are four times the size of the elements.
func TestFloat8RoundsOnceAcrossNodes(t *testing.T) {
	for set, names := range map[string][]string{"general": {"hier", "hierpacket", "ring"}, "special": {"hier"}} {
		t.Run(set, func(t *testing.T) {
			t.Setenv("GOCCL_KERNELS", set)
			ranktest.Job{Size: 4, RanksPerNode: 2}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
				const count, period = 1<<20 + 3, 1021
				data := reference.Data{Kind: algorithms.Kind{Type: algorithms.Float8E5M2}, Pattern: reference.Rough, Ranks: r.Size()}
				column := func(i int) []uint64 { return generated(r.Size(), func(rank int) uint64 { return data.At(rank, i) }) }
				mine := generated(period, func(i int) goccl.Float8E5M2 { return goccl.Float8E5M2(data.At(r.Rank(), i)) })
				sums := generated(period, func(i int) goccl.Float8E5M2 { return goccl.Float8E5M2(reference.Reduce(data.Kind, column(i))) })
				for _, name := range names {
					b := holding(r, slices.Repeat(mine, count/period+1)[:count])
					r.OK(goccl.AllReduce(r.Comm, b, b, goccl.Sum, goccl.WithAlgorithm(name)))
					expect(r, name, b, func(i int) goccl.Float8E5M2 { return sums[i%period] })
				}
			})
		})
	}
}

// stranger is a program's algorithm, whose Prepare says that it was reached.
type stranger struct {
	name   string
	traits algorithms.Traits
}

func (s stranger) Name() string                              { return s.name }
func (s stranger) Traits() algorithms.Traits                 { return s.traits }
func (stranger) Collective() algorithms.Collective           { return algorithms.Broadcast }
func (stranger) Check(*channel.Group, algorithms.Kind) error { return nil }
func (stranger) Grid(*channel.Group) []algorithms.Tuning     { return nil }

func (stranger) Prepare(context.Context, *channel.Group, algorithms.Kind) (algorithms.Plan, error) {
	return nil, errors.New("reached")
}

var errStrangers = errors.Join(algorithms.Register(stranger{name: "unaware"}), algorithms.Register(stranger{"aware", algorithms.Traits{Float8: true}}))

func TestFloat8ReachesOnlyAlgorithmsThatTakeIt(t *testing.T) {
	cfg := hostConfig(1)
	cfg.Selector = algorithms.SelectorFunc(func(algorithms.Query) []algorithms.Rule {
		return []algorithms.Rule{{MaxBytes: math.MaxInt, Algorithm: "unaware"}}
	})
	succeeds(t, errors.Join(errStrangers, goccl.Run(t.Context(), cfg, func(c *goccl.Comm) error {
		floats, bytes := alloc[goccl.Float8E4M3](t, c, 4), alloc[uint8](t, c, 4)
		says(t, goccl.Broadcast(c, bytes, bytes, 0), "reached")
		says(t, goccl.Broadcast(c, floats, floats, 0, goccl.WithAlgorithm("aware")), "reached")
		says(t, goccl.Broadcast(c, floats, floats, 0, goccl.WithAlgorithm("unaware")), "rank 0", "unaware", "float8e4m3", "Traits")
		return goccl.Broadcast(c, floats, floats, 0)
	})))
}
