// These tests need a GPU: with no driver, importing cu ends the process.
package gorgonia_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/interop/gorgonia"
)

const ranks, count = 2, 100_003

// tensor is memory and a stream from cu, and goccl's views of them.
type tensor struct {
	ptr     cu.DevicePtr
	stream  cu.Stream
	buffer  *goccl.Buffer[float32]
	wrapped device.Stream
}

func (x *tensor) open(c *goccl.Comm) (err error) {
	if x.ptr, err = cu.MemAlloc(4 * count); err != nil {
		return err
	}
	if x.stream, err = cu.MakeStream(cu.NonBlocking); err != nil {
		return err
	}
	if x.buffer, err = gorgonia.Wrap[float32](c, x.ptr, count); err != nil {
		return err
	}
	x.wrapped, err = gorgonia.WrapStream(c, x.stream)
	return err
}

func reduce(ctx context.Context, c *goccl.Comm) error {
	primary, err := gorgonia.Context(c)
	if err != nil {
		return err
	}
	defer runtime.UnlockOSThread()
	if err := primary.Lock(); err != nil {
		return err
	}
	// The ranks may share a context, so they allocate and free only while no kernel waits.
	var x tensor
	err = cmp.Or(goccl.Prepare[float32](c, goccl.Sum), c.Group().SetUp(ctx, "allocate", func(context.Context) error { return x.open(c) }))
	if err != nil {
		return err
	}

	// Only cu's stream orders the fill, the sum and the wait.
	const half = count / 2
	mine := float32(c.Rank() + 1)
	err = cmp.Or(cu.MemsetD32Async(x.ptr, uint(math.Float32bits(mine)), half, x.stream),
		cu.MemsetD32Async(x.ptr+4*half, uint(math.Float32bits(10*mine)), count-half, x.stream),
		goccl.AllReduce(c, x.buffer, x.buffer, goccl.Sum, goccl.WithStream(x.wrapped)), x.stream.Synchronize(), c.Err())
	got := make([]float32, count)
	if err := cmp.Or(err, cu.MemcpyDtoH(unsafe.Pointer(&got[0]), gorgonia.DevicePtr(x.buffer), 4*count)); err != nil {
		return err
	}
	for i := range got {
		want := float32(ranks * (ranks + 1) / 2)
		if i >= half {
			want *= 10
		}
		if got[i] != want {
			return fmt.Errorf("rank %d: element %d is %g, want %g", c.Rank(), i, got[i], want)
		}
	}
	return c.Group().SetUp(ctx, "free", func(context.Context) error {
		return errors.Join(x.wrapped.Close(), x.stream.Destroy(), cu.MemFree(x.ptr))
	})
}

func TestAllReduceOfADevicePtrOnAStream(t *testing.T) {
	if err := goccl.Run(t.Context(), goccl.Config{Size: ranks, Device: "cuda"}, func(c *goccl.Comm) error { return reduce(t.Context(), c) }); err != nil {
		t.Fatal(err)
	}
}

func TestTheHostIsRefused(t *testing.T) {
	err := goccl.Run(t.Context(), goccl.Config{Size: 1, Device: "host"}, func(c *goccl.Comm) error {
		_, err := gorgonia.WrapStream(c, cu.NoStream)
		return err
	})
	if !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
