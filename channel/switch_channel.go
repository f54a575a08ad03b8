package channel

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl/jit"
)

// SwitchChannel is a symmetric buffer that kernels read, write and reduce on all ranks of a node at
// once. It lasts as long as the buffer. As a parameter of a kernel from [Group.Load] it is a
// goccl::SwitchChannel.
type SwitchChannel struct {
	group    *Group
	multimem uintptr // 0 on an emulated switch
	copies   Window
	size     int
}

var errSwitchShut = errors.New("the buffer is not bound to the switch; call OpenSwitch first")

// SwitchChannel returns the buffer's channel, or says why the buffer is not bound. The answer is the
// same on every rank. It neither waits nor allocates.
func (s *Symmetric) SwitchChannel() (SwitchChannel, error) {
	b := s.arena.binding.Load()
	switch {
	case b == nil && s.group.SwitchMode() == NoSwitch:
		return SwitchChannel{}, s.group.CheckSwitch()
	case b == nil:
		return SwitchChannel{}, errSwitchShut
	case b.err != nil:
		return SwitchChannel{}, b.err
	}
	return SwitchChannel{s.group, b.multimem, s.arena.Window, s.offset + s.bytes}.From(s.offset), nil
}

// From returns the part that starts this many bytes in. Out of range, that part is empty.
func (c SwitchChannel) From(offset int) SwitchChannel {
	if offset < 0 || offset > c.size {
		offset = c.size
	}
	if c.multimem != 0 {
		c.multimem += uintptr(offset)
	}
	c.copies, c.size = c.copies.Add(offset), c.size-offset
	return c
}

// PackArg implements [jit.Packer].
func (c SwitchChannel) PackArg(args *jit.Args) {
	var place, ranks int
	var watch uintptr
	if g := c.group; g != nil {
		place, ranks, watch = g.topology.Place, g.NodeRanks(), g.Watch()
	}
	args.Ptr(c.multimem)
	c.copies.PackArg(args)
	args.Uint32(uint32(place))
	args.Uint32(uint32(ranks))
	args.Uint64(uint64(c.size))
	args.Ptr(watch)
}

// OpenSwitch binds the group's symmetric buffers to the switch, and has Alloc bind later ones. It is
// a set-up. A switch has room for only so much: [Symmetric.SwitchChannel] tells of each buffer.
func (g *Group) OpenSwitch(ctx context.Context) error {
	return g.SetUp(ctx, "open the switch", func(ctx context.Context) error {
		if err := g.CheckSwitch(); err != nil || g.nvswitch.open {
			return err
		}
		g.nvswitch.open = true
		return g.bindHeap(ctx)
	})
}

// SwitchScratch is [Group.Scratch] for memory that must be bound to the switch, which it then
// opens. If it cannot open it, it keeps nothing, and the group has no switch from then on.
func (g *Group) SwitchScratch(ctx context.Context, name string, size int) (c SwitchChannel, err error) {
	err = g.SetUp(ctx, "take switch scratch "+name, func(ctx context.Context) error {
		if err := g.CheckSwitch(); err != nil {
			return err
		}
		s, err := g.takeScratch(ctx, name, size, g.allocBound)
		if err == nil {
			err = g.OpenSwitch(ctx)
		}
		if err == nil {
			c, err = s.SwitchChannel()
		}
		return err
	})
	return c, err
}

func (g *Group) allocBound(ctx context.Context, size int) (*Symmetric, error) {
	s, err := g.alloc(ctx, size, true)
	if _, agreed := errors.AsType[sharedError](err); agreed && !g.nvswitch.open {
		err = g.nvswitch.lose(fmt.Errorf("the switch failed to open: %w", err))
	}
	return s, err
}
