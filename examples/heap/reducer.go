package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
)

// reducer sums ordinary tensors through one buffer from the symmetric heap, the way a framework
// might wrap goccl. AllReduce also takes ordinary memory as it is: see goccl.Wrap.
type reducer struct {
	comm    *goccl.Comm
	staging *goccl.Buffer[float32]
}

// openReducer does all that waits for other ranks, so that sum never does.
func openReducer(ctx context.Context, cfg goccl.Config, largest int) (*reducer, error) {
	c, err := goccl.Init(ctx, cfg)
	if err != nil {
		return nil, err
	}
	staging, err := goccl.Alloc[float32](c, largest)
	if err == nil {
		err = goccl.Prepare[float32](c, goccl.Sum)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return &reducer{c, staging}, nil
}

// sum queues an all-reduce, in place, of the n elements at tensor. All calls must use one stream,
// since they share the buffer.
func (r *reducer) sum(stream device.Stream, tensor uintptr, n int) error {
	if n < 0 || n > r.staging.Len() {
		return fmt.Errorf("cannot sum %d elements; the reducer was opened for 0 to %d", n, r.staging.Len())
	}
	part := r.staging.Slice(0, n)
	if err := stream.Copy(part.Ptr(), tensor, 4*n); err != nil {
		return err
	}
	if err := goccl.AllReduce(r.comm, part, part, goccl.Sum, goccl.WithStream(stream)); err != nil {
		return err
	}
	return stream.Copy(tensor, part.Ptr(), 4*n)
}

// shutDown waits for queued sums, and frees the heap.
func (r *reducer) shutDown() error { return r.comm.Close() }
