package heap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Adopt makes a buffer of memory that each rank has already. It is a set-up.
func (h *Heap) Adopt(ctx context.Context, ptr uintptr, size int) (*Buffer, error) {
	a := &arena{Chunk: &Chunk{}, adopted: true}
	b := &Buffer{heap: h, arena: a, bytes: size, extent: extent{size: size}}
	err := h.setUps.Run(ctx, "adopt memory", func(ctx context.Context) error {
		if err := h.setUps.Agree(ctx, "find the segment", h.findSegment(b, ptr)); err != nil {
			return err
		}
		if err := h.compare(ctx, b); err != nil {
			return err
		}
		if err := h.setUps.Agree(ctx, "map the segments", h.mapChunk(ctx, a.Chunk)); err != nil {
			return err
		}
		if h.binder != nil {
			if err := h.binder.Bind(ctx, a.Chunk); err != nil {
				return err
			}
		}
		h.made++
		h.allocated++
		a.ID, b.id = h.made, h.allocated
		return nil
	})
	if err != nil {
		_ = a.Close() // the first error is the cause
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.arenas = append(h.arenas, a)
	return b, nil
}

// findSegment fills in the segment that holds b, and where in it b lies.
func (h *Heap) findSegment(b *Buffer, ptr uintptr) error {
	if ptr == 0 || b.size <= 0 {
		return errors.New("there is no memory to share; name some bytes of a segment")
	}
	export, err := h.job.Device.Export(ptr, b.size)
	if err != nil {
		return err
	}
	if len(export.Segments) != 1 {
		export.Close()
		return fmt.Errorf("%d bytes at %#x do not lie in one segment; use memory from NewSegment or cuMemCreate", b.size, ptr)
	}
	b.arena.Segment, b.arena.Size, b.offset = export.Segments[0].File, export.Segments[0].Size, export.Offset
	return nil
}

// compare refuses on every rank unless their memory is alike: a kernel finds a peer's copy by one stride.
func (h *Heap) compare(ctx context.Context, b *Buffer) error {
	mine := fmt.Appendf(nil, "%d bytes at offset %d of a segment of %d", b.size, b.offset, b.arena.Size)
	all, err := h.job.Session.AllGather(ctx, mine)
	if err != nil {
		return err
	}
	if odd := slices.IndexFunc(all, func(theirs []byte) bool { return !bytes.Equal(theirs, mine) }); odd >= 0 {
		return fmt.Errorf("this rank has %s, but rank %d has %q; use the same on all", mine, odd, all[odd])
	}
	return nil
}
