package heap

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// Buffer is one allocation.
type Buffer struct {
	extent
	heap  *Heap
	arena *arena
	id    uint64
	bytes int
	freed atomic.Bool
}

// Chunk returns the chunk that the buffer lies in, and where in it.
func (b *Buffer) Chunk() (c *Chunk, offset int) { return b.arena.Chunk, b.offset }

// Ptr returns the address of this rank's copy.
func (b *Buffer) Ptr() uintptr { return b.arena.At(b.heap.job.Topology.Place) + uintptr(b.offset) }

// Size returns the size in bytes that was asked for.
func (b *Buffer) Size() int { return b.bytes }

// ID numbers the heap's buffers from 1, the same on every rank.
func (b *Buffer) ID() uint64 { return b.id }

// Freed reports whether Free has been called.
func (b *Buffer) Freed() bool { return b.freed.Load() }

// Free gives the memory back. It waits for nothing, and queued work may still use the memory.
func (b *Buffer) Free() error {
	h := b.heap
	if b.freed.Swap(true) {
		return fmt.Errorf("rank %d: the buffer is already freed; free it once", h.job.Rank())
	}
	h.mu.Lock()
	b.arena.give(b.extent)
	if i := slices.Index(h.arenas, b.arena); i >= 0 && !b.arena.shared() {
		h.arenas = slices.Delete(h.arenas, i, i+1)
		if b.arena.adopted && !h.job.OnHost() {
			// A GPU puts off unmapping until it is idle. The program may never call Sync, which sweeps here.
			_ = b.arena.Close() // a broken device fails the next real call too
		} else {
			h.retired = append(h.retired, b.arena.Chunk)
			h.anyRetired.Store(true)
		}
	}
	h.mu.Unlock()
	h.Sweep()
	return nil
}

// Locate finds a range of this rank's memory in the heap, which the node's other ranks already map.
func (h *Heap) Locate(ptr uintptr, size int) (chunk uint64, offset int, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		if offset := ptr - a.At(h.job.Topology.Place); offset < uintptr(a.Size) && size <= a.Size-int(offset) {
			return a.ID, int(offset), true
		}
	}
	return 0, 0, false
}

// Resolve returns where this rank reaches the range that a peer of its node has located.
func (h *Heap) Resolve(peer int, chunk uint64, offset, size int) (uintptr, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		if a.ID == chunk && offset <= a.Size && size <= a.Size-offset {
			return a.At(h.job.Topology.PlaceOf(peer)) + uintptr(offset), nil
		}
	}
	return 0, errors.New("the peer's symmetric buffer has been freed here; keep it until both ends are closed")
}
