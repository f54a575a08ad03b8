package reference

import (
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	a "github.com/goccl/goccl/algorithms"
)

func TestHalvesAgreeWithOtherDefinitions(t *testing.T) {
	half, _ := formatOf(a.Float16)
	brain, _ := formatOf(a.BFloat16)
	alike := func(x float64, y float32) bool {
		return math.Float64bits(x) == math.Float64bits(float64(y)) || math.IsNaN(x) && math.IsNaN(float64(y))
	}
	for bits := range uint64(1 << 16) {
		if !alike(half.decode(bits), float16.Frombits(uint16(bits)).Float32()) || !alike(brain.decode(bits), math.Float32frombits(uint32(bits)<<16)) {
			t.Fatalf("%#x is %v and %v", bits, half.decode(bits), brain.decode(bits))
		}
		for _, low := range []uint32{0, 0xfff, 0x1000, 0x1001, 0x3000, 0x8000} {
			x := math.Float32frombits(uint32(bits)<<16 | low)
			if got := half.decode(half.encode(float64(x))); !alike(got, float16.Fromfloat32(x).Float32()) {
				t.Fatalf("%v is rounded to %v", x, got)
			}
		}
	}
}

func TestReduce(t *testing.T) {
	for _, test := range []struct {
		typ   a.Type
		op    a.Op
		terms []uint64
		want  uint64
	}{
		{a.Int8, a.Sum, []uint64{100, 100}, 200},
		{a.Int8, a.Avg, []uint64{100, 100, 1}, 256 - 18}, // -55 / 3
		{a.Uint8, a.Avg, []uint64{200, 100}, 22},
		{a.Int8, a.Min, []uint64{1, 255}, 255},
		{a.Uint8, a.Min, []uint64{1, 255}, 1},
		{a.Uint32, a.Prod, []uint64{1 << 31, 3}, 1 << 31},
		{a.BFloat16, a.Sum, []uint64{0x4380, 0x3f80, 0x3f80}, 0x4381}, // 256 + 1 + 1, rounded once
		{a.Float16, a.Sum, []uint64{0x7bff, 0x7bff, 0xfbff}, 0x7bff},  // no overflow on the way
		{a.Float32, a.Sum, []uint64{0x4b800000, 0x3f800000, 0x3f800000}, 0x4b800000},
		{a.Float16, a.Sum, []uint64{0x8000, 0x8000}, 0x8000},
		{a.Float16, a.Min, []uint64{0, 0x8000}, 0x8000},
		{a.Float16, a.Max, []uint64{0x7e00, 0x7c00}, 0x7fff},
		{a.Float8E4M3, a.Sum, []uint64{0x58, 0x38, 0x38}, 0x59}, // 16 + 1 + 1, rounded once
		{a.Float8E4M3, a.Sum, []uint64{0xfe, 0xfe}, 0xfe},       // -448 saturates
		{a.Float8E4M3, a.Avg, []uint64{0x7e, 0x78}, 0x7b},       // 448 and 256
		{a.Float8E4M3, a.Min, []uint64{0xff, 0x01}, 0x7f},
		{a.Float8E5M2, a.Prod, []uint64{0x7b, 0x40}, 0x7b}, // 57,344 saturates
		{a.Float8E5M2, a.Sum, []uint64{0x7c, 0xfb}, 0x7c},  // infinity does not
	} {
		if got := Reduce(a.Kind{Type: test.typ, Op: test.op}, test.terms); got != test.want {
			t.Errorf("%v of %v %#x is %#x, want %#x", test.op, test.typ, test.terms, got, test.want)
		}
	}
}

// stepwise reduces backwards, and rounds to the element type at every step.
func stepwise(kind a.Kind, terms []uint64) uint64 {
	result, step := terms[len(terms)-1], kind
	if kind.Op == a.Avg {
		step.Op = a.Sum
	}
	for _, term := range slices.Backward(terms[:len(terms)-1]) {
		result = Reduce(step, []uint64{result, term})
	}
	if f, _ := formatOf(kind.Type); kind.Op == a.Avg {
		return f.encode(f.decode(result) / float64(len(terms)))
	}
	return result
}

func TestOnlyRoughDataShowTheOrder(t *testing.T) {
	for _, typ := range []a.Type{a.Float16, a.BFloat16, a.Float32, a.Float64} {
		for op := range a.Avg + 1 {
			for _, ranks := range []int{3, 8, 64} {
				for pattern := range Rough + 1 {
					data, terms := Data{a.Kind{Type: typ, Op: op}, pattern, ranks, 1}, make([]uint64, ranks)
					differ, results := 0, map[uint64]bool{}
					for i := range 300 {
						for rank := range terms {
							terms[rank] = data.At(rank, i)
						}
						got := stepwise(data.Kind, terms)
						if results[got] = true; !Accepts(data.Kind, terms, got, true) {
							differ++
						}
						if !Accepts(data.Kind, terms, got, false) {
							t.Fatalf("%+v: another order is out of tolerance at %d", data, i)
						}
					}
					if shows := pattern == Rough && op != a.Min && op != a.Max; (differ > 0) != shows || len(results) < 2 && op != a.Min && op != a.Max {
						t.Errorf("%+v: %d results depend on the order, and %d are distinct", data, differ, len(results))
					}
				}
			}
		}
	}
}

func TestToleranceDoesNotCoverAMissingTerm(t *testing.T) {
	kind, one := a.Kind{Type: a.BFloat16}, uint64(0x3f80)
	if Accepts(kind, []uint64{one, one, one}, Reduce(kind, []uint64{one, one}), false) {
		t.Error("2 passes for 1 + 1 + 1")
	}
}
