package channel

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl/internal/group/heap"
)

// Symmetric is a buffer that every rank has, and that kernels can reach on every rank of the node.
type Symmetric struct {
	group   *Group
	buffer  *heap.Buffer
	scratch bool // the group keeps it until Close
}

// Alloc returns cleared symmetric memory, aligned to 256 bytes. It is a set-up: every rank calls
// it, with the same size.
func (g *Group) Alloc(ctx context.Context, size int) (*Symmetric, error) {
	if g.missing() {
		return nil, errNoGroup
	}
	buffer, err := g.heap.Alloc(ctx, size)
	if err != nil {
		return nil, err
	}
	return &Symmetric{group: g, buffer: buffer}, nil
}

// Adopt makes symmetric memory of a region that each rank has already, and leaves its contents as they
// are. It is a set-up. The region lies in one segment, from NewSegment or from cuMemCreate with the
// file-descriptor handle type, and the region's size and offset and the segment's size are the same
// on every rank. Otherwise it is refused on all, and the group stays usable.
//
// The result has an address of its own; one kernel must not use both that and the region's. It keeps
// the memory alive until Free, which each rank calls when it likes.
func (g *Group) Adopt(ctx context.Context, region Region) (*Symmetric, error) {
	if g.missing() {
		return nil, errNoGroup
	}
	buffer, err := g.heap.Adopt(ctx, region.Ptr, region.Size)
	if err != nil {
		return nil, err
	}
	return &Symmetric{group: g, buffer: buffer}, nil
}

// Allocated returns how many bytes this rank has in use as symmetric memory and as scratch, with
// pipes and meshes at the sizes in their specs.
func (g *Group) Allocated() (bytes int) {
	if g.missing() {
		return 0
	}
	return g.heap.Allocated() + g.account.OutsideHeap()
}

// Window returns every copy on this node.
func (s *Symmetric) Window() Window {
	chunk, offset := s.buffer.Chunk()
	return Window{chunk.At(0), uintptr(chunk.Size)}.Add(offset)
}

// Ptr returns the address of this rank's copy.
func (s *Symmetric) Ptr() uintptr { return s.buffer.Ptr() }

// Size returns the size in bytes that was asked for.
func (s *Symmetric) Size() int { return s.buffer.Size() }

// ID numbers the group's buffers from 1, the same on every rank.
func (s *Symmetric) ID() uint64 { return s.buffer.ID() }

// Check returns an error unless the buffer is one of g's, and has not been freed.
func (s *Symmetric) Check(g *Group) error {
	if s == nil || s.buffer == nil || s.group != g || s.buffer.Freed() {
		return fmt.Errorf("rank %d: the symmetric memory is nil, freed or another group's; use this one's Alloc or Adopt", g.Rank())
	}
	return nil
}

// Free gives the memory back. It waits for nothing, and work that is already queued may still use
// the memory. Between one Alloc and the next, all ranks must free the same buffers.
func (s *Symmetric) Free() error {
	switch {
	case s == nil || s.buffer == nil:
		return errors.New("the buffer is nil; free only what Alloc has returned")
	case s.scratch:
		return fmt.Errorf("rank %d: scratch cannot be freed, since later calls share it; use Alloc for memory of your own", s.group.Rank())
	}
	return s.buffer.Free()
}
