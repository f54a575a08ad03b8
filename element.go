package goccl

import (
	"math"

	"github.com/x448/float16"

	"github.com/goccl/goccl/algorithms"
)

// Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// BFloat16 holds the high 16 bits of a float32.
type BFloat16 uint16

// NewFloat16 rounds f to nearest, ties to even.
func NewFloat16(f float32) Float16 { return Float16(float16.Fromfloat32(f)) }

// Float32 returns h's exact value.
func (h Float16) Float32() float32 { return float16.Float16(h).Float32() }

// NewBFloat16 rounds f to nearest, ties to even.
func NewBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BFloat16(bits>>16 | 0x40) // the bits that are kept might otherwise say infinity
	}
	return BFloat16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns h's exact value.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

// Element is a type that buffers can hold.
type Element interface {
	float32 | float64 | Float16 | BFloat16 | Float8E4M3 | Float8E5M2 | int8 | uint8 | int32 | uint32 | int64 | uint64
}

// TypeOf returns the name that algorithms have for T.
func TypeOf[T Element]() algorithms.Type {
	switch any((*T)(nil)).(type) {
	case *int8:
		return algorithms.Int8
	case *uint8:
		return algorithms.Uint8
	case *int32:
		return algorithms.Int32
	case *uint32:
		return algorithms.Uint32
	case *int64:
		return algorithms.Int64
	case *uint64:
		return algorithms.Uint64
	case *Float16:
		return algorithms.Float16
	case *BFloat16:
		return algorithms.BFloat16
	case *Float8E4M3:
		return algorithms.Float8E4M3
	case *Float8E5M2:
		return algorithms.Float8E5M2
	case *float32:
		return algorithms.Float32
	}
	return algorithms.Float64
}

// Op says how a reduction combines elements.
type Op = algorithms.Op

// The ops. Integers wrap. Min and Max pass NaN on. Avg is the sum, divided once.
const (
	Sum  = algorithms.Sum
	Prod = algorithms.Prod
	Min  = algorithms.Min
	Max  = algorithms.Max
	Avg  = algorithms.Avg
)
