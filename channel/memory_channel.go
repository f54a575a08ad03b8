package channel

import (
	"context"

	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/semaphore"
)

// Semaphore is one end of a semaphore between the kernels of two ranks of a node. As a kernel's
// parameter it is a goccl::Semaphore.
type Semaphore struct{ *link }

// Semaphores returns a semaphore with each of peers, which are ranks of this node. See [Pending]
// for how ends are paired.
func (g *Group) Semaphores(ctx context.Context, peers []int) ([]*Semaphore, error) {
	return g.StartSemaphores(peers).Wait(ctx)
}

// StartSemaphores is the form of [Group.Semaphores] that does not block.
func (g *Group) StartSemaphores(peers []int) *Pending[*Semaphore] {
	return start(g, semaphoreLink, wishes(peers, Memory{}), func(l *link) *Semaphore { return &Semaphore{l} })
}

// PackArg implements [jit.Packer].
func (s *Semaphore) PackArg(args *jit.Args) {
	semaphore.Device{Waiter: s.waiter(), Remote: s.peerSlotPtr()}.PackArg(args)
}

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
