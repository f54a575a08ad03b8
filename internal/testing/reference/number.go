// Package reference makes test data and works out what a collective must make of it. It shares
// no arithmetic with the kernels or with the root package. An element is its bits, in a uint64.
package reference

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/goccl/goccl/algorithms"
)

// format is a binary floating-point format.
type format struct{ exponent, fraction int }

// e4m3 has no infinity. Its top exponent holds numbers too, and NaN only with a fraction of all ones.
var e4m3 = format{4, 3}

func formatOf(t algorithms.Type) (f format, floating bool) {
	switch t {
	case algorithms.Float16:
		return format{5, 10}, true
	case algorithms.BFloat16:
		return format{8, 7}, true
	case algorithms.Float8E4M3:
		return e4m3, true
	case algorithms.Float8E5M2:
		return format{5, 2}, true
	case algorithms.Float32:
		return format{8, 23}, true
	case algorithms.Float64:
		return format{11, 52}, true
	}
	return format{}, false
}

func (f format) bias() int    { return 1<<(f.exponent-1) - 1 }
func (f format) sign() uint64 { return 1 << (f.exponent + f.fraction) }

// infinity returns the greatest value, which for e4m3 is finite.
func (f format) infinity() uint64 {
	if f == e4m3 {
		return f.sign() - 2
	}
	return (1<<f.exponent - 1) << f.fraction
}

// overflow returns what a finite number that is too large becomes. 8-bit floats saturate.
func (f format) overflow() uint64 {
	if f.sign() == 0x80 && f != e4m3 {
		return f.infinity() - 1
	}
	return f.infinity()
}

func (f format) decode(bits uint64) float64 {
	switch f.fraction {
	case 52:
		return math.Float64frombits(bits)
	case 23:
		return float64(math.Float32frombits(uint32(bits)))
	}
	magnitude, one := bits&^f.sign(), uint64(1)<<f.fraction
	var x float64
	switch {
	case magnitude > f.infinity():
		return math.NaN()
	case magnitude == f.infinity() && f != e4m3:
		x = math.Inf(1)
	case magnitude < one:
		x = math.Ldexp(float64(magnitude), 1-f.bias()-f.fraction)
	default:
		x = math.Ldexp(float64(one+magnitude%one), int(magnitude/one)-f.bias()-f.fraction)
	}
	if bits&f.sign() != 0 {
		return -x
	}
	return x
}

// encode rounds to nearest, ties to even.
func (f format) encode(x float64) (bits uint64) {
	switch f.fraction {
	case 52:
		return math.Float64bits(x)
	case 23:
		return uint64(math.Float32bits(float32(x)))
	}
	if math.Signbit(x) {
		bits, x = f.sign(), -x
	}
	switch {
	case math.IsNaN(x):
		return f.sign() - 1
	case math.IsInf(x, 0):
		return bits | f.infinity()
	case x == 0:
		return bits
	}
	_, exponent := math.Frexp(x)
	exponent = max(exponent-1, 1-f.bias())
	// The leading one of steps, or its carry, completes the exponent's field.
	steps := uint64(math.RoundToEven(math.Ldexp(x, f.fraction-exponent)))
	return bits | min(uint64(exponent+f.bias()-1)<<f.fraction+steps, f.overflow())
}

// Round returns the float of type t that is nearest to x.
func Round(t algorithms.Type, x float64) uint64 {
	f, _ := formatOf(t)
	return f.encode(x)
}

// Value returns what the bits of a float of type t stand for.
func Value(t algorithms.Type, bits uint64) float64 {
	f, _ := formatOf(t)
	return f.decode(bits)
}

func signed(t algorithms.Type) bool {
	return t == algorithms.Int8 || t == algorithms.Int32 || t == algorithms.Int64
}

func mask(t algorithms.Type) uint64 { return math.MaxUint64 >> (64 - 8*t.Size()) }

func extend(t algorithms.Type, bits uint64) int64 {
	spare := 64 - 8*t.Size()
	return int64(bits<<spare) >> spare
}

// Get returns element i of data.
func Get(t algorithms.Type, data []byte, i int) uint64 {
	var word [8]byte
	copy(word[:], data[i*t.Size():(i+1)*t.Size()])
	return binary.LittleEndian.Uint64(word[:])
}

// Append adds an element to data.
func Append(t algorithms.Type, data []byte, bits uint64) []byte {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	return append(data, word[:t.Size()]...)
}

// Text shows an element's value and bits.
func Text(t algorithms.Type, bits uint64) string {
	var value any = bits
	if f, floating := formatOf(t); floating {
		value = f.decode(bits)
	} else if signed(t) {
		value = extend(t, bits)
	}
	return fmt.Sprintf("%v (%#0*x)", value, 2*t.Size(), bits)
}
