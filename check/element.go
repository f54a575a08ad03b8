package check

import (
	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

// elements reaches the generic API for a type that is known only at run time.
var elements = [...]interface {
	alloc(c *goccl.Comm, n int) (buffer, error)
	wrap(c *goccl.Comm, ptr uintptr, n int) (buffer, error)
	prepare(c *goccl.Comm, call *call) error
	queue(c *goccl.Comm, call *call) error
}{
	algorithms.Int8:     element[int8]{},
	algorithms.Uint8:    element[uint8]{},
	algorithms.Int32:    element[int32]{},
	algorithms.Uint32:   element[uint32]{},
	algorithms.Int64:    element[int64]{},
	algorithms.Uint64:   element[uint64]{},
	algorithms.Float16:  element[goccl.Float16]{},
	algorithms.Float32:  element[float32]{},
	algorithms.Float64:  element[float64]{},
	algorithms.BFloat16: element[goccl.BFloat16]{},

	algorithms.Float8E4M3: element[goccl.Float8E4M3]{},
	algorithms.Float8E5M2: element[goccl.Float8E5M2]{},
}

type element[T goccl.Element] struct{}

func (element[T]) alloc(c *goccl.Comm, n int) (buffer, error) {
	b, err := goccl.Alloc[T](c, n)
	return typed[T]{b}, err
}

func (element[T]) wrap(c *goccl.Comm, ptr uintptr, n int) (buffer, error) {
	b, err := goccl.Wrap[T](c, ptr, n)
	return typed[T]{b}, err
}

func (element[T]) prepare(c *goccl.Comm, call *call) error {
	return goccl.Prepare[T](c, call.kind.Op, append(call.options(), goccl.For(call.id))...)
}

func (element[T]) queue(c *goccl.Comm, call *call) error {
	args := goccl.Args{Op: call.kind.Op, Root: call.root, Count: call.example.Count, Ints: call.example.Ints, Floats: call.example.Floats}
	if call.id != algorithms.Barrier { // whose operands are there to show that it writes nothing
		for _, o := range call.operands {
			args.Buffers = append(args.Buffers, o.buffer)
		}
	}
	return goccl.Call[T](c, call.id, args, call.options()...)
}

// buffer is a goccl.Buffer of any type.
type buffer interface {
	goccl.AnyBuffer
	Free() error
	view(start, n int) buffer
}

type typed[T goccl.Element] struct{ *goccl.Buffer[T] }

func (b typed[T]) view(start, n int) buffer { return typed[T]{b.Slice(start, start+n)} }
