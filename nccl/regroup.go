package main

// #include "call.h"
import "C"

import (
	"context"
	"crypto/sha256"
	"errors"
	"unsafe"

	"github.com/goccl/goccl"
)

const shrinkAbort = 1 // NCCL_SHRINK_ABORT

// checkRegroup refuses the arguments of a revoke, a shrink or a grow.
func (c *call) checkRegroup() error {
	if c.kind == C.GOCCL_REVOKE {
		if c.flags != 0 {
			return invalidArgument("the flags are %#x; use NCCL_REVOKE_DEFAULT", c.flags)
		}
		return nil
	}
	switch err := reply(c, uintptr(0)); {
	case err != nil:
		return err
	case c.kind == C.GOCCL_GROW && c.rank != -1:
		return invalidArgument("the rank is %d; pass -1 on a rank that has a communicator, and a null communicator on a new one", c.rank)
	case c.kind == C.GOCCL_SHRINK && c.flags&^shrinkAbort != 0:
		return invalidArgument("the flags are %#x; use NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", c.flags)
	case c.kind == C.GOCCL_SHRINK && (c.size < 0 || c.size > 0 && c.value == nil):
		return invalidArgument("the list of %d ranks is null, or its length negative; pass the ranks to leave out", c.size)
	}
	return nil
}

// stop ends the calls under way, at the program's own wish.
func (m *comm) stop(why string) {
	m.alarm.heard.Store(true)
	m.alarm.silence()
	m.Abort(errors.New(why))
}

func (m *comm) revoke() {
	m.revoked.Store(true)
	m.stop("ncclCommRevoke was called")
	m.busy.Lock()
	defer m.busy.Unlock()
	if !m.closed {
		_ = m.drain() // its failure is what was asked for
	}
}

// spent reports whether the communicator's failure means only that it has been revoked, or has a successor.
// In NCCL neither is an error, on the ranks that were left out either, unless a call of theirs has failed.
func (m *comm) spent() bool {
	return m.givenUp() || m.Group().Session().Shrunk() && !m.alarm.hold.Caught() && !m.cutShort.Load()
}

// givenUp reports whether this rank's program has itself ended the communicator, and so its calls.
func (m *comm) givenUp() bool {
	return m.revoked.Load() || m.shrinking.Load() && m.Group().Session().Shrunk()
}

func (c *call) shrink(m *comm) error {
	made, err := m.shrink(m.ctx, unsafe.Slice((*C.int)(c.value), c.size), c.flags&shrinkAbort != 0, c.optionsOver(m.options))
	if err != nil {
		return err
	}
	return reply(c, made)
}

// shrink returns the handle of a communicator without the dead and these ranks.
func (m *comm) shrink(ctx context.Context, ranks []C.int, abort bool, o options) (uintptr, error) {
	var exclude []int
	for _, rank := range ranks {
		if rank < 0 || int(rank) >= m.Size() || int(rank) == m.Rank() {
			return 0, invalidArgument("rank %d of %d cannot leave out rank %d; list others, and call this only on those that stay", m.Rank(), m.Size(), rank)
		}
		exclude = append(exclude, int(rank))
	}
	if abort {
		m.stop("ncclCommShrink was called with NCCL_SHRINK_ABORT")
	}
	m.busy.Lock()
	defer m.busy.Unlock()
	if m.closed {
		return 0, invalidUsage("the communicator has been destroyed; shrink it before that")
	}
	m.alarm.calling.Store(true)
	defer m.alarm.calling.Store(false)
	if err := m.drain(); err != nil && m.alarm.hold.Caught() && !m.alarm.heard.Load() {
		return 0, err // the program must hear that a call failed; it may then shrink
	}
	m.alarm.heard.Store(true) // no call is left to fail
	m.alarm.silence()
	before := m.shrinking.Swap(true)
	made, err := adopt(clique{}, o, func() (*goccl.Comm, error) { return m.Shrink(ctx, exclude...) })
	m.shrinking.Store(before || err == nil)
	return made, err
}

func (c *call) grow(m *comm) error {
	to := goccl.Growth{Size: int(c.size)}
	if c.id != nil {
		if to.ID = *(*goccl.ID)(c.id); addressIn(to.ID) != "" {
			return invalidArgument("the ID stands for NCCL_COMM_ID; use one from ncclCommGetUniqueId")
		}
	}
	made, err := adopt(clique{}, c.optionsOver(m.options), func() (*goccl.Comm, error) { return m.Grow(m.ctx, to) })
	if err != nil {
		return err
	}
	return reply(c, made)
}

// cliqueOf identifies a communicator whose ranks do not all know one ID.
func cliqueOf(c *goccl.Comm) (of clique) {
	sum := sha256.Sum256(append(c.Group().Session().Secret(), "clique"...))
	copy(of.id[:], sum[:])
	return of
}
