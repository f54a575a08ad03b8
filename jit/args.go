package jit

import "encoding/binary"

// Args lays out a kernel's parameters as C does: each at the next multiple of its alignment, with
// zeros between. The zero value is empty. Once it has grown, reusing it allocates nothing.
type Args struct {
	bytes []byte
	align int // the largest that was asked for
}

// Packer is a value that can be a kernel's parameter. One that stands for a C struct calls
// [Args.Align] with the struct's alignment both before and after it adds its fields.
type Packer interface {
	PackArg(args *Args)
}

// Reset empties the list and keeps its memory.
func (a *Args) Reset() { a.bytes, a.align = a.bytes[:0], 0 }

// Bytes returns the parameters, with no padding after the last. It is valid until the next change.
func (a *Args) Bytes() []byte { return a.bytes }

// Align pads the list to a multiple of n bytes.
func (a *Args) Align(n int) {
	a.align = max(a.align, n)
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

// PackArg makes the list one parameter: a struct of what it holds.
func (a *Args) PackArg(args *Args) {
	args.Align(a.align)
	args.bytes = append(args.bytes, a.bytes...)
	args.Align(a.align)
}
