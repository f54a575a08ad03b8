package channel

import (
	"context"
	"fmt"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// Signature holds all that ranks must agree on about a call.
type Signature [8]uint64

// PackCall adds a goccl::CallHandle, which a kernel passes to goccl::Call::run. Each handle is for
// one launch, of at most MaxBlocks blocks, that is ordered as [Group.Order] says. Ranks whose
// launches have different signatures fail with a mismatch. It returns the group's failure, if any.
func (g *Group) PackCall(args *jit.Args, signature *Signature) error {
	if err := g.usable(); err != nil {
		return err
	}
	if err := g.heap.CheckAwake(); err != nil {
		return err
	}
	if args == nil || signature == nil {
		return fmt.Errorf("rank %d: the call's arguments or signature are nil; pass both", g.Rank())
	}
	if g.tracer != nil {
		g.tracer.Call((*[8]uint64)(signature))
	}
	g.control.PackCall(args, (*[8]uint64)(signature))
	return nil
}

// Order makes what is queued on stream next follow the group's earlier calls, whichever streams
// they are on, and makes Sync wait for stream too. Once the proxy runs, Order waits while about 500
// calls are queued.
//
// jit.Launch does this by itself on the group's own stream. Call Order before a launch on another
// stream, before Stream.Launch, and before a replay. Graphs are not ordered otherwise: a call that a
// replay starts while another is running fails the group.
func (g *Group) Order(stream device.Stream) error {
	if g.missing() {
		return errNoGroup
	}
	if err := g.heap.CheckAwake(); err != nil {
		return err
	}
	return g.streams.Order(stream)
}

// Sync waits for the work on the group's stream, and on those given to Order, and returns the
// group's failure. If ctx ends first, it aborts the group.
func (g *Group) Sync(ctx context.Context) error {
	if g.missing() {
		return errNoGroup
	}
	return g.streams.Sync(ctx)
}

// WrapAfter is for tests of wrap-around. It moves the counters that kernels keep, so that the call
// number wraps after this many calls and the packet flags after this many flags; 0 gives a new
// group's value. It is a set-up.
func (g *Group) WrapAfter(ctx context.Context, calls, flags int) error {
	what := fmt.Sprintf("wrap after %d calls and %d flags", calls, flags)
	return g.SetUp(ctx, what, func(context.Context) error { return g.control.WrapAfter(calls, flags) })
}
