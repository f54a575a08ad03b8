package channel

import (
	"context"
	"errors"
)

// Suspend gives the device back the memory behind symmetric buffers and scratch, whose contents wait
// in host memory. Their addresses stay, so graphs are good again after Resume. Until then, also if
// Suspend fails, calls are refused, and no kernel or copy may touch that memory. It is a set-up.
//
// Pipes, meshes, and memory that is adopted or bound to a switch stay where they are.
func (g *Group) Suspend(ctx context.Context) error {
	return g.SetUp(ctx, "suspend", func(ctx context.Context) (err error) {
		if g.links.Any() {
			err = errors.New("channels hold on to their memory; close them first")
		}
		if err := g.Agree(ctx, "look for channels", err); err != nil {
			return err
		}
		return g.heap.Suspend(ctx)
	})
}

// Resume undoes Suspend. It is a set-up. If memory is short it fails, and can be tried again.
func (g *Group) Resume(ctx context.Context) error {
	return g.SetUp(ctx, "resume", func(ctx context.Context) error { return g.heap.Resume(ctx) })
}

// Suspendable returns how many of the bytes that [Group.Allocated] counts Suspend gives back.
func (g *Group) Suspendable() int {
	if g.missing() {
		return 0
	}
	return g.heap.Suspendable()
}
