package jit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
)

// Pack lays out values as a kernel's parameters. Each is a [Packer]; a bool, integer, uintptr or
// float, or of a type defined as one; or a struct or array of these, which stands for a C struct.
// int and uint take 64 bits: pass an int32 for a C int.
func Pack(values ...any) ([]byte, error) {
	var a Args
	if err := a.Add(values...); err != nil {
		return nil, err
	}
	return a.bytes, nil
}

// Add adds values as [Pack] lays them out. Unlike the other methods, it allocates.
func (a *Args) Add(values ...any) error {
	for i, value := range values {
		if err := a.add(reflect.ValueOf(value)); err != nil {
			return argumentError(i, value, err)
		}
	}
	return nil
}

func argumentError(i int, value any, err error) error {
	return fmt.Errorf("jit: argument %d (%T) %w", i+1, value, err)
}

var (
	errNil        = errors.New("is nil: pass uintptr(0) for a null pointer")
	errUnpackable = errors.New("cannot go to a kernel: pass a bool, an integer, a float, a device address as a uintptr, " +
		"a jit.Packer, or a struct or array of these")
)

func (a *Args) add(v reflect.Value) error {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return errNil
	}
	if packer, ok := v.Interface().(Packer); ok {
		packer.PackArg(a)
		return nil
	}
	if v.Kind() == reflect.Struct || v.Kind() == reflect.Array {
		return a.addStruct(v)
	}
	bits, ok := scalarBits(v)
	if !ok {
		return errUnpackable
	}
	size := int(v.Type().Size())
	a.Align(size)
	end := len(a.bytes) + size
	a.bytes = binary.LittleEndian.AppendUint64(a.bytes, bits)[:end]
	return nil
}

func (a *Args) addStruct(v reflect.Value) error {
	var fields Args
	for i, member := range members(v) {
		if err := fields.add(member); err != nil {
			return fmt.Errorf("has a member %d (%v) that %w", i+1, member.Type(), err)
		}
	}
	if len(fields.bytes) == 0 { // C++ would give it a byte
		return errUnpackable
	}
	fields.PackArg(a)
	return nil
}

// members returns an array's elements, or a struct's fields, exported or not.
func members(v reflect.Value) (all []reflect.Value) {
	if v.Kind() == reflect.Array {
		for i := range v.Len() {
			all = append(all, v.Index(i))
		}
		return all
	}
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	for _, field := range addressable.Fields() {
		all = append(all, reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem())
	}
	return all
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
