package bench

import (
	"context"
	"slices"
	"testing"

	"github.com/goccl/goccl"
)

type number interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64
}

func plain[T number](t *testing.T) {
	holdChecker(t, func(x T) float64 { return float64(x) }, func(x float64) T { return T(x) })
}

func TestCheckerAgreesWithGo(t *testing.T) {
	for _, test := range []func(*testing.T){
		plain[int8], plain[uint8], plain[int32], plain[uint32], plain[int64], plain[uint64], plain[float32], plain[float64],
	} {
		test(t)
	}
	holdChecker(t, func(x goccl.Float16) float64 { return float64(x.Float32()) },
		func(x float64) goccl.Float16 { return goccl.NewFloat16(float32(x)) })
	holdChecker(t, func(x goccl.BFloat16) float64 { return float64(x.Float32()) },
		func(x float64) goccl.BFloat16 { return goccl.NewBFloat16(float32(x)) })
	holdChecker(t, func(x goccl.Float8E4M3) float64 { return float64(x.Float32()) },
		func(x float64) goccl.Float8E4M3 { return goccl.NewFloat8E4M3(float32(x)) })
	holdChecker(t, func(x goccl.Float8E5M2) float64 { return float64(x.Float32()) },
		func(x float64) goccl.Float8E5M2 { return goccl.NewFloat8E5M2(float32(x)) })
}

// holdChecker reduces the checker's inputs in Go, rounding at every step as a ring would. The
// checker must pass that, and count each element that is spoilt or left as poison.
func holdChecker[T goccl.Element](t *testing.T, widen func(T) float64, narrow func(float64) T) {
	const count = 1000
	e := elements[slices.IndexFunc(elements, func(e element) bool { return e.typ == goccl.TypeOf[T]() })]
	combine := map[goccl.Op]func(a, b float64) float64{
		goccl.Sum: func(a, b float64) float64 { return a + b }, goccl.Avg: func(a, b float64) float64 { return a + b },
		goccl.Prod: func(a, b float64) float64 { return a * b },
		goccl.Min:  func(a, b float64) float64 { return min(a, b) }, goccl.Max: func(a, b float64) float64 { return max(a, b) },
	}
	onOneRank(t, func(ctx context.Context, c *goccl.Comm) {
		check := must(newChecker(ctx, c, e))
		b := must(e.alloc(ctx, c, Ordinary, count)).(*typedBuffers[T])
		for _, ranks := range []int{3, 8, 300} {
			for _, op := range ops {
				k, p := &call{layout: Collectives[0].lay(count, position{ranks: ranks})}, newPattern(e, op, ranks, 7)
				expectWrong := func(want int) {
					if got := must(check.countWrong(ctx, b, k, p)); got != want {
						t.Errorf("%s %v over %d ranks: %d wrong, want %d", e.name, op, ranks, got, want)
					}
				}
				ok(check.reset(b, k, p))
				expectWrong(count)

				var result, previous []T
				for rank := range ranks {
					input := make([]T, count)
					ok(check.launch(check.fill, b.in.Ptr(), count, p, uint32(rank)))
					ok(b.in.CopyTo(input))
					if slices.Equal(input, previous) || slices.Equal(input[1:], input[:count-1]) {
						t.Fatalf("%s %v: the input of rank %d of %d is its neighbour's, or constant", e.name, op, rank, ranks)
					}
					if previous = input; rank == 0 {
						result = slices.Clone(input)
						continue
					}
					for i := range result {
						result[i] = narrow(combine[op](widen(result[i]), widen(input[i])))
					}
				}
				for i := 0; i < count && op == goccl.Avg; i++ {
					result[i] = narrow(widen(result[i]) / float64(ranks))
				}
				ok(b.out.CopyFrom(result))
				expectWrong(0)
				result[count-1] = narrow(-1 - widen(result[count-1]))
				ok(b.out.CopyFrom(result))
				expectWrong(1)
			}
		}
	})
}
