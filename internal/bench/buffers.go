package bench

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
)

// Memory is a kind of buffer.
type Memory string

// The kinds of buffer. Ordinary memory on the host device is a Go slice.
const (
	Ordinary  Memory = "ordinary"
	Symmetric Memory = "symmetric"
)

// call is one way to run a collective on a pair of buffers.
type call struct {
	layout
	collective algorithms.Collective
	op         goccl.Op
	root       int
	inPlace    bool
	options    []goccl.Option
}

func errNoCall(c algorithms.Collective) error { return fmt.Errorf("the benchmark cannot call %v", c) }

// buffers hides the element type of an input and an output.
type buffers interface {
	addresses(k *call) (dst, src uintptr)
	// bind returns a function that queues the call.
	bind(k *call) func() error
	free() error
}

type typedBuffers[T goccl.Element] struct {
	comm    *goccl.Comm
	in, out *goccl.Buffer[T]
	owned   []uintptr // from the device's allocator
}

// newBuffers leaves what it has made to the communicator's Close if it fails.
func newBuffers[T goccl.Element](ctx context.Context, c *goccl.Comm, memory Memory, count int) (buffers, error) {
	b := &typedBuffers[T]{comm: c}
	var err error
	if b.in, err = b.alloc(memory, count); err != nil {
		return nil, err
	}
	if b.out, err = b.alloc(memory, count); err != nil {
		return nil, err
	}
	// A GPU may not allocate while a kernel waits for a peer.
	return b, barrier(ctx, c)
}

func (b *typedBuffers[T]) alloc(memory Memory, count int) (*goccl.Buffer[T], error) {
	c := b.comm
	if memory == Symmetric {
		return goccl.Alloc[T](c, count)
	}
	if c.Device().Info().Kind == device.Host {
		return goccl.WrapSlice(c, make([]T, count))
	}
	ptr, err := c.Device().Alloc(count * goccl.TypeOf[T]().Size())
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", c.Rank(), err)
	}
	b.owned = append(b.owned, ptr)
	return goccl.Wrap[T](c, ptr, count)
}

func (b *typedBuffers[T]) operands(k *call) (dst, src *goccl.Buffer[T]) {
	dst, src = b.out, b.in
	if k.inPlace && k.collective != sendRecv { // which cannot run in place
		return dst.Slice(k.dst.start, k.dst.end()), dst.Slice(k.src.start, k.src.end())
	}
	// Out of place, all ranks must give the same view of a symmetric buffer.
	return dst.Slice(0, k.dst.count), src.Slice(0, k.src.count)
}

func (b *typedBuffers[T]) addresses(k *call) (uintptr, uintptr) {
	dst, src := b.operands(k)
	return dst.Ptr(), src.Ptr()
}

func (b *typedBuffers[T]) free() error {
	err := errors.Join(b.in.Free(), b.out.Free())
	for _, ptr := range b.owned {
		err = errors.Join(err, b.comm.Device().Free(ptr))
	}
	return err
}
