package main

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

//go:embed allgather.cu
var text string

var source = jit.Source{Name: "allgather.cu", Text: text, Kernels: []string{"on_memory", "on_ports"}}

// gatherer all-gathers one buffer in place.
type gatherer struct {
	comm     *goccl.Comm
	kernel   device.Kernel
	shape    device.Shape
	channels *channel.Array
	share    int // bytes
}

// newGatherer connects buffer to every peer's. Every rank calls it.
func newGatherer(ctx context.Context, c *goccl.Comm, buffer *goccl.Buffer[int32], ports bool) (*gatherer, error) {
	g := c.Group()
	var peers []int
	for step := 1; step < c.Size(); step++ {
		peers = append(peers, (c.Rank()+step)%c.Size())
	}
	if len(peers) == 0 || len(peers) > g.MaxBlocks() {
		return nil, fmt.Errorf("each peer needs a resident block; use 2 to %d ranks", g.MaxBlocks()+1)
	}
	a := &gatherer{comm: c, shape: device.Shape{Blocks: len(peers), Threads: 1}, share: 4 * buffer.Len() / c.Size()}
	memory := channel.Memory{Data: channel.Region{Ptr: buffer.Ptr(), Size: 4 * buffer.Len()}}

	return a, g.SetUp(ctx, "connect the all-gather", func(ctx context.Context) error {
		module, err := g.Load(ctx, source)
		if err != nil {
			return err
		}
		name := "on_ports"
		if ports {
			a.channels, err = connect(ctx, g, g.PortChannels, peers, memory)
		} else {
			name, a.shape.Threads = "on_memory", c.Device().Info().Threads
			a.channels, err = connect(ctx, g, g.MemoryChannels, peers, memory)
		}
		if err == nil {
			a.kernel, err = module.Kernel(name)
		}
		return err
	})
}

// connect opens channels of one kind, and copies their handles to the device.
func connect[C jit.Packer](ctx context.Context, g *channel.Group,
	open func(context.Context, []int, channel.Memory) ([]C, error), peers []int, memory channel.Memory,
) (*channel.Array, error) {
	channels, err := open(ctx, peers, memory)
	if err != nil {
		return nil, err
	}
	return channel.NewArray(g, channels)
}

// queue queues one all-gather on the communicator's stream.
func (a *gatherer) queue() error {
	return jit.Launch(a.comm.Stream(), a.kernel, a.shape, a.channels, a.comm.Rank()*a.share, a.share)
}
