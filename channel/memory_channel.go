package channel

import (
	"context"

	"github.com/goccl/goccl/jit"
)

// MemoryChannel is one end of a channel whose kernels read and write the peer's memory themselves.
// As a kernel's parameter it is a goccl::MemoryChannel.
type MemoryChannel struct{ *link }

// MemoryChannels returns a channel with each of peers, which are ranks of this node. See [Pending]
// for how ends are paired.
func (g *Group) MemoryChannels(ctx context.Context, peers []int, memory Memory) ([]*MemoryChannel, error) {
	return g.StartMemoryChannels(peers, memory).Wait(ctx)
}

// StartMemoryChannels is the form of [Group.MemoryChannels] that does not block.
func (g *Group) StartMemoryChannels(peers []int, memory Memory) *Pending[*MemoryChannel] {
	return start(g, memoryLink, wishes(peers, memory), func(l *link) *MemoryChannel { return &MemoryChannel{l} })
}

// PackArg implements [jit.Packer].
func (c *MemoryChannel) PackArg(args *jit.Args) {
	(*Semaphore)(c).PackArg(args)
	theirs := Memory{c.theirs[dataPart].Region, c.theirs[scratchPart].Region}
	c.memory.Data.PackArg(args)
	theirs.Data.PackArg(args)
	c.memory.inbox().PackArg(args)
	theirs.inbox().PackArg(args)
}
