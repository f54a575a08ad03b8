package heap

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// movable returns the arenas whose memory can be replaced: the switch and the program hold on to the others'.
func (h *Heap) movable() []*arena {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.arenas), func(a *arena) bool {
		b := a.Binding.Load()
		return a.adopted || b != nil && b.Object != nil
	})
}

// Suspendable returns how many of the bytes in use Suspend gives back.
func (h *Heap) Suspendable() (bytes int) {
	movable := h.movable()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range movable {
		bytes += a.used()
	}
	return bytes
}

// CheckAwake returns an error between Suspend and Resume.
func (h *Heap) CheckAwake() error {
	if h.suspended.Load() {
		return fmt.Errorf("rank %d: the communicator is suspended; resume it first", h.job.Rank())
	}
	return nil
}

// Suspend moves the contents of the heap to host memory, and keeps its addresses. It is a step of a set-up.
func (h *Heap) Suspend(ctx context.Context) error {
	h.suspended.Store(true)
	defer h.Hold()()
	var err error
	arenas := h.movable()
	for _, a := range arenas {
		if a.saved != nil || err != nil {
			continue
		}
		// A peer's kernel cannot be writing to it: every rank's have ended before a set-up begins.
		saved := make([]byte, a.Size)
		if err = h.job.Device.Read(saved, a.At(h.job.Topology.Place)); err == nil {
			a.saved = saved
		}
	}
	// Every rank refills a chunk, or none does, so all must give up the same ones.
	if err = h.setUps.Agree(ctx, "save "+listIDs(arenas), err); err != nil {
		for _, a := range arenas {
			if a.Segment != nil {
				a.saved = nil
			}
		}
		return err
	}
	for _, a := range arenas {
		err = errors.Join(err, a.vacate(ctx))
	}
	return err
}

func listIDs(arenas []*arena) string {
	ids := make([]uint64, len(arenas))
	for i, a := range arenas {
		ids[i] = a.ID
	}
	return fmt.Sprint("chunks ", ids, " (has each freed the same buffers?)")
}

func (c *Chunk) vacate(ctx context.Context) error {
	if c.Segment != nil {
		_ = c.Segment.Close() // nothing was written to it
		c.Segment = nil
	}
	return c.mapping.Replace(ctx, nil)
}

// Resume undoes Suspend. It is a step of a set-up, and can be tried again after an error.
func (h *Heap) Resume(ctx context.Context) error {
	defer h.Hold()()
	arenas := slices.DeleteFunc(h.movable(), func(a *arena) bool { return a.saved == nil })
	if err := h.setUps.Agree(ctx, "restore "+listIDs(arenas), nil); err != nil {
		return err
	}
	for _, a := range arenas {
		err := h.fill(ctx, a.Chunk)
		if err == nil {
			err = h.setUps.Agree(ctx, "restore a chunk", h.job.Device.Write(a.At(h.job.Topology.Place), a.saved))
		}
		if err != nil {
			_ = a.vacate(ctx) // the first error is the cause
			return err
		}
		a.saved = nil
	}
	h.suspended.Store(false)
	return nil
}
