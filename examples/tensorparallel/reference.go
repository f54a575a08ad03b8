package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/goccl/goccl"
)

type half interface {
	goccl.BFloat16 | goccl.Float16
	Float32() float32
}

// format is a 16-bit float.
type format[T half] struct {
	round    func(float32) T
	roundoff float64 // the largest relative error of one rounding
}

// activations returns a rank's normal random values. Every rank can make any other's.
func (f format[T]) activations(rank int) []T {
	random := rand.New(rand.NewPCG(1, uint64(rank)))
	values := make([]T, count)
	for i := range values {
		values[i] = f.round(float32(random.NormFloat64()))
	}
	return values
}

// poison returns a tensor that no check passes.
func (f format[T]) poison() []T { return slices.Repeat([]T{f.round(float32(math.NaN()))}, count) }

// reference is the sum in float64, and how far from it each element may be.
type reference[T half] struct{ sum, tolerance []float64 }

func (f format[T]) reference(ranks int) reference[T] {
	r := reference[T]{make([]float64, count), make([]float64, count)}
	for rank := range ranks {
		for i, value := range f.activations(rank) {
			x := float64(value.Float32())
			r.sum[i] += x
			// Across nodes every partial sum may be rounded.
			r.tolerance[i] += math.Abs(x) * f.roundoff * float64(ranks)
		}
	}
	return r
}

// check compares every element, and returns ‖result − sum‖ / ‖sum‖.
func (r reference[T]) check(result *goccl.Buffer[T]) (float64, error) {
	values := make([]T, count)
	if err := result.CopyTo(values); err != nil {
		return 0, err
	}
	var errorSquared, sumSquared float64
	for i, value := range values {
		off := math.Abs(float64(value.Float32()) - r.sum[i])
		if math.IsNaN(off) || off > r.tolerance[i] {
			return 0, fmt.Errorf("element %d is %g, and should be %g", i, value.Float32(), r.sum[i])
		}
		errorSquared += off * off
		sumSquared += r.sum[i] * r.sum[i]
	}
	return math.Sqrt(errorSquared / sumSquared), nil
}
