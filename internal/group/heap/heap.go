// Package heap allocates symmetric memory: buffers that every rank has, and that kernels reach on
// every rank of their node.
package heap

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/group/job"
	"github.com/goccl/goccl/internal/group/setup"
)

const (
	alignment  = 256
	firstChunk = 2 << 20
	// SharedChunk is the size of the largest chunk that buffers share. Such chunks grow from
	// firstChunk and are kept. A larger buffer has a chunk of its own, which goes when it is freed.
	SharedChunk = 32 << 20
	maxAlloc    = 1 << 46
)

// Binder binds chunks to a switch.
type Binder interface {
	// Unit returns what the size of a chunk that is to be bound must be a multiple of.
	Unit() int
	// Bind is a step of the set-up that made the chunk. An error fails the allocation.
	Bind(context.Context, *Chunk) error
}

// Queue is the work that may still use freed memory.
type Queue interface {
	Idle() bool
}

// Heap gives the same answers on every rank, as long as they allocate and free in the same order.
type Heap struct {
	job    *job.Member
	setUps *setup.Runner
	queue  Queue

	// Only set-ups use these.
	binder    Binder // of new chunks, or nil
	exchanges int    // of descriptors
	made      uint64 // arenas
	allocated uint64 // buffers

	suspended atomic.Bool

	sweeping sync.RWMutex // locked to keep retired chunks open; a sweep does not wait for it

	mu         sync.Mutex
	arenas     []*arena
	retired    []*Chunk // empty, but queued work may still use them
	anyRetired atomic.Bool
}

// New returns an empty heap.
func New(member *job.Member, setUps *setup.Runner, queue Queue) *Heap {
	return &Heap{job: member, setUps: setUps, queue: queue}
}

// BindNew has binder bind every chunk that is made from now on. Only set-ups may call it.
func (h *Heap) BindNew(binder Binder) { h.binder = binder }

// Alloc returns cleared memory, aligned to 256 bytes. It is a set-up.
func (h *Heap) Alloc(ctx context.Context, size int) (*Buffer, error) {
	return h.AllocBound(ctx, size, nil)
}

// AllocBound is Alloc in a new chunk, which binder must bind. With a nil binder it is Alloc.
func (h *Heap) AllocBound(ctx context.Context, size int, binder Binder) (*Buffer, error) {
	if size < 0 || size > maxAlloc {
		return nil, fmt.Errorf("rank %d: cannot allocate %d bytes; use a size from 0 to %d", h.job.Rank(), size, maxAlloc)
	}
	b := &Buffer{heap: h, bytes: size, extent: extent{size: job.RoundUp(max(size, 1), alignment)}}
	err := h.setUps.Run(ctx, fmt.Sprintf("allocate %d bytes", size), func(ctx context.Context) error { return h.place(ctx, b, binder) })
	if err != nil {
		if b.arena != nil {
			_ = b.Free() // cannot fail: it is placed and not yet freed
		}
		return nil, err
	}
	return b, nil
}

func (h *Heap) place(ctx context.Context, b *Buffer, binder Binder) (err error) {
	if err := h.CheckAwake(); err != nil {
		return err
	}
	if binder != nil {
		err = h.grow(ctx, b, binder)
	} else if !h.take(b) {
		err = h.grow(ctx, b, h.binder)
	}
	if err != nil {
		return err
	}
	h.allocated++
	b.id = h.allocated
	dirty := min(b.size, b.arena.clean-b.offset)
	b.arena.clean = max(b.arena.clean, b.offset+b.size)
	if dirty > 0 {
		err = h.job.Device.Zero(b.Ptr(), dirty)
	}
	return h.setUps.Agree(ctx, fmt.Sprintf("use offset %d of chunk %d (has each freed the same buffers?)", b.offset, b.arena.ID), err)
}

func (h *Heap) take(b *Buffer) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.arenas, func(a *arena) bool { return a.shared() && a.take(b) })
}

// grow places b in a new chunk. binder may be nil.
func (h *Heap) grow(ctx context.Context, b *Buffer, binder Binder) error {
	unit := h.job.Granularity()
	if binder != nil {
		unit = max(unit, binder.Unit())
	}
	size := job.RoundUp(max(b.size, min(firstChunk<<min(h.made, 8), SharedChunk)), unit)
	c, err := h.NewChunk(ctx, size)
	if err != nil {
		return err
	}
	if binder != nil {
		if err := binder.Bind(ctx, c); err != nil {
			_ = c.Close() // the first error is the cause
			return err
		}
	}
	h.made++
	c.ID = h.made
	a := &arena{Chunk: c, free: []extent{{0, size}}}
	if !h.job.OnHost() { // a GPU's new memory is not cleared
		a.clean = size
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.arenas = append(h.arenas, a)
	a.take(b)
	return nil
}

// Allocated returns how many bytes are in use.
func (h *Heap) Allocated() (bytes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		bytes += a.used()
	}
	return bytes
}

// Chunks returns the chunks that buffers can lie in.
func (h *Heap) Chunks() (chunks []*Chunk) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		chunks = append(chunks, a.Chunk)
	}
	return chunks
}

// Hold keeps every chunk open, whatever other goroutines free, until release is called.
func (h *Heap) Hold() (release func()) {
	h.sweeping.Lock()
	return h.sweeping.Unlock
}

// Sweep releases the chunks of freed buffers, if no queued work can be using them.
func (h *Heap) Sweep() {
	if !h.anyRetired.Load() || !h.sweeping.TryRLock() {
		return
	}
	defer h.sweeping.RUnlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.queue.Idle() {
		h.releaseRetired()
	}
}

func (h *Heap) releaseRetired() {
	for _, c := range h.retired {
		_ = c.Close() // a broken device fails the next real call too
	}
	h.retired = nil
	h.anyRetired.Store(false)
}

// Close releases every chunk. No work may be left that uses one.
func (h *Heap) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		h.retired = append(h.retired, a.Chunk)
	}
	h.arenas = nil
	h.releaseRetired()
}
