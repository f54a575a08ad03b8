package algorithms_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/jit"
)

// These tests hold ring, hier and hierpacket to more than the suite of promises asks.

var (
	acrossNodes = []string{"ring", "hier", "hierpacket"}
	threeByTwo  = ranktest.Job{Size: 6, RanksPerNode: 2}
	hostAndGPU  = []ranktest.Mode{ranktest.Host, ranktest.GPU}
)

// reduced all-reduces values in place, in symmetric or in ordinary memory.
func reduced[T goccl.Element](r *ranktest.Rank, values []T, symmetric bool, op goccl.Op, opts ...goccl.Option) []T {
	whole, err := goccl.Alloc[T](r.Comm, len(values))
	r.OK(err)
	b := whole
	if !symmetric {
		b, err = goccl.Wrap[T](r.Comm, whole.Ptr(), len(values))
		r.OK(err)
	}
	result := make([]T, len(values))
	r.OK(b.CopyFrom(values))
	r.OK(goccl.AllReduce(r.Comm, b, b, op, opts...))
	r.OK(errors.Join(b.CopyTo(result), whole.Free()))
	return result
}

// rough returns a rank's values, whose sum shows the order of its terms.
func rough(rank, n int) []float32 {
	random, values := rand.New(rand.NewPCG(1, uint64(rank))), make([]float32, n)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	return values
}

func TestHalvesAreRoundedOnceAcrossNodes(t *testing.T) {
	for _, job := range []ranktest.Job{threeByTwo, {Size: 3, RanksPerNode: 1}} {
		job.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
			// Any two terms overflow float16, and all are exact in float32.
			term := func(rank, i int) float32 { return float32(32768 + 32*((i+37*rank*rank)%1000)) }
			values, want := make([]goccl.Float16, 500_001), make([]goccl.Float16, 500_001)
			for i := range values {
				var sum float32
				for rank := range r.Size() {
					sum += term(rank, i)
				}
				values[i], want[i] = goccl.NewFloat16(term(r.Rank(), i)), goccl.NewFloat16(sum/float32(r.Size()))
			}
			for _, name := range acrossNodes {
				if !slices.Equal(reduced(r, values, false, goccl.Avg, goccl.WithAlgorithm(name)), want) {
					r.Fatalf("%s rounds more than once", name)
				}
			}
		})
	}
}

func TestHierCombinesByPlaceAndThenByNodeAtEveryDepth(t *testing.T) {
	const n = 2_700_000 // rounds enough to go round every buffer
	threeByTwo.Run(t, []ranktest.Mode{ranktest.Checking, ranktest.GPU}, jit.Source{}, func(r *ranktest.Rank) {
		want := make([]float32, n)
		for node := range 3 {
			first, second := rough(2*node, len(want)), rough(2*node+1, len(want))
			for i := range want {
				want[i] += first[i] + second[i]
			}
		}
		values := rough(r.Rank(), len(want))
		for depth := 1; depth <= 4; depth++ {
			for _, symmetric := range []bool{false, true} {
				tuning := algorithms.Tuning{Depth: depth, Blocks: 1 + depth%2}
				if !slices.Equal(reduced(r, values, symmetric, goccl.Sum, goccl.WithAlgorithm("hier"), goccl.WithTuning(tuning)), want) {
					r.Fatalf("hier with %v and symmetric %v has other bits", tuning, symmetric)
				}
			}
		}
		if !slices.Equal(reduced(r, values[:n/12+1], false, goccl.Sum, goccl.WithAlgorithm("hierpacket")), want[:n/12+1]) {
			r.Fatalf("hierpacket has other bits")
		}
		empty, err := goccl.Alloc[float32](r.Comm, 0)
		r.OK(err)
		r.Refused(goccl.AllReduce(r.Comm, empty, empty, goccl.Sum, goccl.WithAlgorithm("hier"), goccl.WithTuning(algorithms.Tuning{Depth: 5})), "1 to 4")
	})
}

func TestRingsBitsDoNotDependOnTheCount(t *testing.T) {
	ranktest.Job{Size: 5, RanksPerNode: 3}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
		values := rough(r.Rank(), 1_000_000)
		all := reduced(r, values, false, goccl.Sum, goccl.WithAlgorithm("ring"))
		for blocks, n := range []int{1, 1025, 5121, 200_003} {
			if !slices.Equal(reduced(r, values[:n], false, goccl.Sum, goccl.WithAlgorithm("ring"), goccl.WithTuning(algorithms.Tuning{Blocks: blocks})), all[:n]) {
				r.Fatalf("the first %d elements have other bits by themselves", n)
			}
		}
	})
}

// The odd rank differs only in its tuning, so all its messages look right but for their token. Most
// ranks exchange none with it.
func TestNoRankCompletesACallThatAnotherDisputes(t *testing.T) {
	for _, name := range acrossNodes {
		for _, n := range []int{0, 1000} {
			ranktest.Job{Size: 4, RanksPerNode: 2}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
				b, err := goccl.Alloc[float32](r.Comm, n)
				r.OK(err)
				r.OK(goccl.Prepare[float32](r.Comm, goccl.Sum, goccl.WithAlgorithm(name)))
				r.Meet()
				tuning := algorithms.Tuning{Width: r.Rank() / 3}
				_ = goccl.AllReduce(r.Comm, b, b, goccl.Sum, goccl.WithAlgorithm(name), goccl.WithTuning(tuning)) // Sync repeats it
				if err := r.Sync(r.Ctx); !errors.Is(err, goccl.ErrMismatch) {
					r.Fatalf("%s of %d elements ended with %v, want a mismatch", name, n, err)
				}
			})
		}
	}
}

func TestThousandsOfCallsAcrossNodesWithNoSync(t *testing.T) {
	ranktest.Job{Size: 2, RanksPerNode: 1}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
		calls := 600 // enough to be paced; the host's queue cannot hold up the proxy
		if r.OnGPU() {
			calls = 5000
		}
		values := rough(r.Rank(), calls)
		b, err := goccl.Alloc[float32](r.Comm, calls)
		r.OK(err)
		r.OK(b.CopyFrom(values))
		for _, name := range acrossNodes {
			r.OK(goccl.Prepare[float32](r.Comm, goccl.Sum, goccl.WithAlgorithm(name)))
		}
		time.Sleep(time.Duration(r.Rank()) * 100 * time.Millisecond) // so that rank 0 gets as far ahead as it can
		for i, theirs := range rough(1-r.Rank(), calls) {
			one := b.Slice(i, i+1)
			r.OK(goccl.AllReduce(r.Comm, one, one, goccl.Sum, goccl.WithAlgorithm(acrossNodes[i%len(acrossNodes)])))
			values[i] += theirs
		}
		got := make([]float32, calls)
		if r.OK(b.CopyTo(got)); !slices.Equal(got, values) {
			r.Fatalf("some of the sums are wrong")
		}
	})
}
