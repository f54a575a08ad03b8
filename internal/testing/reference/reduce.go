package reference

import (
	"math"

	"github.com/goccl/goccl/algorithms"
)

// Reduce combines terms in their order: floats of 16 and 8 bits in float32, with one rounding at the end.
func Reduce(kind algorithms.Kind, terms []uint64) uint64 {
	f, floating := formatOf(kind.Type)
	switch {
	case kind.Type == algorithms.Float64:
		return f.encode(fold(kind.Op, terms, f.decode, same[float64]))
	case floating:
		return f.encode(float64(fold(kind.Op, terms, func(bits uint64) float32 { return float32(f.decode(bits)) }, same[float32])))
	case signed(kind.Type):
		value := func(bits uint64) int64 { return extend(kind.Type, bits) }
		return uint64(fold(kind.Op, terms, value, func(x int64) int64 { return value(uint64(x)) })) & mask(kind.Type)
	}
	return fold(kind.Op, terms, same[uint64], func(x uint64) uint64 { return x & mask(kind.Type) })
}

func same[T any](x T) T { return x }

// fold relies on Go's min and max, which pass NaN on and put -0 below +0.
func fold[T float32 | float64 | int64 | uint64](op algorithms.Op, terms []uint64, value func(uint64) T, wrap func(T) T) T {
	result := value(terms[0])
	for _, term := range terms[1:] {
		switch x := value(term); op {
		case algorithms.Prod:
			result = wrap(result * x)
		case algorithms.Min:
			result = min(result, x)
		case algorithms.Max:
			result = max(result, x)
		default:
			result = wrap(result + x)
		}
	}
	if op == algorithms.Avg {
		result /= T(len(terms))
	}
	return result
}

// Accepts reports whether got is a right result for terms. Any NaN stands for any other. Unless
// the order is fixed, got may be as far off as rounding to the element type at each step can take it.
func Accepts(kind algorithms.Kind, terms []uint64, got uint64, fixedOrder bool) bool {
	want := Reduce(kind, terms)
	f, floating := formatOf(kind.Type)
	if got == want || !floating {
		return got == want
	}
	x, y := f.decode(got), f.decode(want)
	if math.IsNaN(x) && math.IsNaN(y) {
		return true
	}
	if fixedOrder || kind.Op == algorithms.Min || kind.Op == algorithms.Max {
		return false
	}
	scale := math.Abs(y)
	if kind.Op != algorithms.Prod {
		scale = 0
		for _, term := range terms {
			scale += math.Abs(f.decode(term))
		}
	}
	if kind.Op == algorithms.Avg {
		scale /= float64(len(terms))
	}
	return math.Abs(x-y) <= math.Ldexp(scale*float64(len(terms)), -f.fraction)
}
