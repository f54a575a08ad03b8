package jit

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
)

// Args lays out a kernel's parameters as C does: each at the next multiple of its alignment, with
// zeros between. The zero value is empty. Once it has grown, reusing it allocates nothing.
type Args struct{ bytes []byte }

// Packer is a value that can be a kernel's parameter. One that stands for a C struct calls
// [Args.Align] with the struct's alignment both before and after it adds its fields.
type Packer interface {
	PackArg(args *Args)
}

// Reset empties the list and keeps its memory.
func (a *Args) Reset() { a.bytes = a.bytes[:0] }

// Bytes returns the parameters, with no padding after the last. It is valid until the next change.
func (a *Args) Bytes() []byte { return a.bytes }

// Align pads the list to a multiple of n bytes.
func (a *Args) Align(n int) {
	for n > 1 && len(a.bytes)%n != 0 {
		a.bytes = append(a.bytes, 0)
	}
}

// Uint64 adds an 8-byte value.
func (a *Args) Uint64(v uint64) {
	a.Align(8)
	a.bytes = binary.LittleEndian.AppendUint64(a.bytes, v)
}

// Uint32 adds a 4-byte value.
func (a *Args) Uint32(v uint32) {
	a.Align(4)
	a.bytes = binary.LittleEndian.AppendUint32(a.bytes, v)
}

// Ptr adds a device address.
func (a *Args) Ptr(p uintptr) { a.Uint64(uint64(p)) }

// Pack lays out values as a kernel's parameters. Each is a [Packer], or a bool, integer, uintptr or
// float, or of a type defined as one. int and uint take 64 bits: pass an int32 for a C int.
func Pack(values ...any) ([]byte, error) {
	var a Args
	for i, value := range values {
		v := reflect.ValueOf(value)
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return nil, fmt.Errorf("jit: argument %d (%T) is nil: pass uintptr(0) for a null pointer", i+1, value)
		}
		if packer, ok := value.(Packer); ok {
			packer.PackArg(&a)
			continue
		}
		bits, ok := scalarBits(v)
		if !ok {
			return nil, fmt.Errorf("jit: argument %d (%T) cannot go to a kernel: pass a bool, an integer, "+
				"a float, a device address as a uintptr, or a jit.Packer", i+1, value)
		}
		size := int(v.Type().Size())
		a.Align(size)
		end := len(a.bytes) + size
		a.bytes = binary.LittleEndian.AppendUint64(a.bytes, bits)[:end]
	}
	return a.bytes, nil
}

func scalarBits(v reflect.Value) (bits uint64, ok bool) {
	switch {
	case v.CanInt():
		return uint64(v.Int()), true
	case v.CanUint():
		return v.Uint(), true
	case v.Kind() == reflect.Float64:
		return math.Float64bits(v.Float()), true
	case v.Kind() == reflect.Float32:
		// Going through float64 would change the bits of a signalling NaN.
		f := v.Convert(reflect.TypeFor[float32]()).Interface().(float32)
		return uint64(math.Float32bits(f)), true
	case v.Kind() == reflect.Bool:
		if v.Bool() {
			bits = 1
		}
		return bits, true
	}
	return 0, false
}
