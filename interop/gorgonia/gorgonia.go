// Package gorgonia runs goccl's collectives on the device pointers and streams of gorgonia.org/cu.
//
// It is a module of its own, because cu links the CUDA driver and ends the process if there is
// none. To build cu with CUDA 13, put this module's include folder first in CGO_CFLAGS.
//
// Memory and streams must belong to the GPU's primary context, which [Context] returns. Those made
// under cu.NewContext or cu.Device.MakeContext do not.
package gorgonia

import (
	"errors"
	"fmt"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
)

// Context returns the context that c works in. Its Lock makes it current for the calling
// goroutine. It lasts until the process ends, and must not be destroyed.
func Context(c *goccl.Comm) (cu.CUContext, error) {
	if err := onGPU(c); err != nil {
		return cu.CUContext{}, err
	}
	gpu, err := cu.GetDevice(c.Device().Info().Ordinal)
	if err != nil {
		return cu.CUContext{}, fmt.Errorf("rank %d: finding its GPU: %w", c.Rank(), err)
	}
	return gpu.RetainPrimaryCtx()
}

// Wrap returns a buffer over n elements at ptr, as [goccl.Wrap] does.
func Wrap[T goccl.Element](c *goccl.Comm, ptr cu.DevicePtr, n int) (*goccl.Buffer[T], error) {
	if err := onGPU(c); err != nil {
		return nil, err
	}
	return goccl.Wrap[T](c, ptr.Uintptr(), n)
}

// WrapStream returns a stream for [goccl.WithStream]. Close it before destroying s.
func WrapStream(c *goccl.Comm, s cu.Stream) (device.Stream, error) {
	if err := onGPU(c); err != nil {
		return nil, err
	}
	stream, err := c.Device().WrapStream(uintptr(unsafe.Pointer(s.C())))
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w", c.Rank(), err)
	}
	return stream, nil
}

// DevicePtr returns a buffer's address, so that cu can use symmetric memory.
func DevicePtr[T goccl.Element](b *goccl.Buffer[T]) cu.DevicePtr { return cu.DevicePtr(b.Ptr()) }

func onGPU(c *goccl.Comm) error {
	if c == nil {
		return errors.New("the communicator is nil; get one from goccl.Init or goccl.Run")
	}
	if c.Device().Info().Kind != device.CUDA {
		return fmt.Errorf(`rank %d: %w: cu needs a GPU; open the communicator with Device "cuda"`, c.Rank(), errors.ErrUnsupported)
	}
	return nil
}
