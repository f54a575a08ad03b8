package channel

import (
	"context"
	"fmt"

	"github.com/goccl/goccl/jit"
)

const (
	maxScratch   = 64 << 20
	mailboxBytes = 8 << 20
)

// Scratch returns the group's symmetric scratch of this name, which the first call allocates and
// clears and Close frees. It is a set-up. All of a group's scratch together is at most 64 MiB.
//
// A rank may start a call while a peer is still in the one before. Kernels that share scratch
// must allow for that, so give each protocol a name of its own.
func (g *Group) Scratch(ctx context.Context, name string, size int) (*Symmetric, error) {
	return g.takeScratch(ctx, name, size, g.Alloc)
}

func (g *Group) takeScratch(ctx context.Context, name string, size int, alloc func(context.Context, int) (*Symmetric, error)) (*Symmetric, error) {
	var s *Symmetric
	err := g.SetUp(ctx, "take scratch "+name, func(ctx context.Context) (err error) {
		if s = g.heap.scratch[name]; s != nil {
			if s.Size() != size {
				return fmt.Errorf("scratch %q has %d bytes, not %d; use one size for a name", name, s.Size(), size)
			}
			return nil
		}
		used := 0
		for _, other := range g.heap.scratch {
			used += other.Size()
		}
		if size > maxScratch-used {
			return fmt.Errorf("%d bytes of scratch %q do not fit the %d that are left; stream through less, or use Alloc", size, name, maxScratch-used)
		}
		if s, err = alloc(ctx, size); err == nil {
			if g.heap.scratch == nil {
				g.heap.scratch = map[string]*Symmetric{}
			}
			g.heap.scratch[name] = s
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Mailbox is the scratch that flagged packets go through. As a kernel's parameter it is a
// goccl::MailboxHandle.
type Mailbox struct {
	scratch Window
	slots   int
}

// Mailbox returns the group's mailbox, which all kernels that use goccl::Mailbox can share. It is
// a set-up.
func (g *Group) Mailbox(ctx context.Context) (Mailbox, error) {
	s, err := g.Scratch(ctx, "mailbox", mailboxBytes)
	if err != nil {
		return Mailbox{}, err
	}
	// Flags double a vector's size, and rounds alternate between two halves.
	return Mailbox{s.Window(), mailboxBytes / (4 * g.vectorBytes)}, nil
}

// Slots returns how many vectors a rank can receive in one round.
func (m Mailbox) Slots() int { return m.slots }

// PackArg implements [jit.Packer].
func (m Mailbox) PackArg(args *jit.Args) {
	m.scratch.PackArg(args)
	args.Uint64(uint64(m.slots))
}
