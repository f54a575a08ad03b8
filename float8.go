package goccl

import "math"

// Float8E4M3 holds the bits of a float with 4 bits of exponent and 3 of fraction, which PyTorch calls
// float8_e4m3fn. It reaches 448, and has NaN but no infinity.
type Float8E4M3 uint8

// Float8E5M2 holds the high 8 bits of a Float16. It reaches 57,344.
type Float8E5M2 uint8

const float8NaN = 0x7f

// NewFloat8E4M3 rounds f to nearest, ties to even. Anything beyond ±448 gives that, an infinity too.
func NewFloat8E4M3(f float32) Float8E4M3 { return Float8E4M3(roundToByte(f, 3, 7, 448)) }

// Float32 returns q's exact value.
func (q Float8E4M3) Float32() float32 {
	if q&0x7f == float8NaN {
		return float32(math.NaN())
	}
	return (Float16(q&0x80)<<8 | Float16(q&0x7f)<<7).Float32() * 256 // a Float16's exponent has 8 more of bias
}

// NewFloat8E5M2 rounds f to nearest, ties to even. A finite number beyond ±57,344 gives that, and an
// infinity stays one.
func NewFloat8E5M2(f float32) Float8E5M2 {
	if math.IsInf(float64(f), 0) {
		return Float8E5M2(NewFloat16(f) >> 8)
	}
	return Float8E5M2(roundToByte(f, 2, 15, 57344))
}

// Float32 returns q's exact value.
func (q Float8E5M2) Float32() float32 { return (Float16(q) << 8).Float32() }

// roundToByte returns f as an 8-bit float with so many bits of fraction and this bias, or ±largest.
func roundToByte(f float32, fraction, bias int, largest float32) uint8 {
	if math.IsNaN(float64(f)) {
		return float8NaN
	}
	sign, magnitude := uint8(math.Float32bits(f)>>24&0x80), min(float32(math.Abs(float64(f))), largest)
	if leastNormal := 1 / float32(int(1)<<(bias-1)); magnitude < leastNormal {
		return sign | uint8(math.RoundToEven(math.Ldexp(float64(magnitude/leastNormal), fraction)))
	}
	bits, dropped := math.Float32bits(magnitude)-uint32(127-bias)<<23, 23-fraction
	return sign | uint8((bits+1<<(dropped-1)-1+bits>>dropped&1)>>dropped)
}
