package hostrt

// #include "hostrt.h"
import "C"

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"
)

var errNoMemory = errors.New("out of host memory")

// Entry is one piece of a stream's work. One made from a [Point] or a [Graph] takes over the
// caller's hold on it, which ends when the entry has run or is dropped.
type Entry struct {
	c       C.hostrt_entry
	held    *C.hostrt_shared
	movable bool // a waiter may run it
}

// Launch runs a kernel. The queue must have reserved the shape.
func Launch(k *Kernel, blocks, threads int) Entry {
	return Entry{
		c:       C.hostrt_entry{op: C.HOSTRT_LAUNCH, target: k.run, blocks: C.uint32_t(blocks), threads: C.uint32_t(threads)},
		movable: k.movable && blocks == 1 && threads == 1,
	}
}

// Copy copies size bytes.
func Copy(dst, src uintptr, size int) Entry {
	return Entry{c: C.hostrt_entry{op: C.HOSTRT_COPY, target: C.uintptr_t(dst), source: C.uintptr_t(src), value: C.uint64_t(size)}}
}

// Store stores a word, with release ordering.
func Store(ptr uintptr, value uint64) Entry {
	return Entry{c: C.hostrt_entry{op: C.HOSTRT_STORE, target: C.uintptr_t(ptr), value: C.uint64_t(value)}}
}

// Record reaches a point from [NewPoint].
func Record(p Point) Entry { return holding(C.HOSTRT_RECORD, p.shared, 0) }

// Wait waits until a point is reached.
func Wait(p Point) Entry { return holding(C.HOSTRT_WAIT, p.shared, p.position) }

// Replay runs a graph. The queue must have reserved the shapes of its launches.
func Replay(g Graph) Entry { return holding(C.HOSTRT_REPLAY, g.shared, g.size) }

func holding(op C.uint32_t, shared *C.hostrt_shared, value uint64) Entry {
	return Entry{c: C.hostrt_entry{op: op, target: C.uintptr_t(uintptr(unsafe.Pointer(shared))), value: C.uint64_t(value)}, held: shared}
}

// Drop disposes of an entry that was not pushed.
func (e *Entry) Drop() { release(e.held) }

// Capturable reports whether the entry is a launch, a copy or a store, which can run many times.
func (e *Entry) Capturable() bool { return e.held == nil }

// Replays returns the graph of an entry made by [Replay].
func (e *Entry) Replays() (Graph, bool) {
	return Graph{e.held, uint64(e.c.value)}, e.c.op == C.HOSTRT_REPLAY
}

// Append adds a capturable entry to the entries for [NewGraph].
func (e *Entry) Append(entries, args []byte) []byte {
	at := len(entries)
	entries = append(entries, make([]byte, lengthWith(args))...)
	e.write(entries[at:], args)
	return entries
}

func lengthWith(args []byte) uint64 { return line + (uint64(len(args))+line-1)/line*line }

// write fills dst, which is lengthWith(args) long.
func (e *Entry) write(dst, args []byte) {
	e.c.length = C.uint32_t(len(dst))
	*(*C.hostrt_entry)(unsafe.Pointer(&dst[0])) = e.c
	copy(dst[line:], args)
}

// Point is a position in a stream's work. It outlives the stream, until its last holder releases it.
// The zero Point is reached, and needs no release.
type Point struct {
	shared   *C.hostrt_shared
	position uint64
}

// NewPoint returns a point that a [Record] entry will reach.
func NewPoint() (Point, error) {
	shared := C.hostrt_new_shared(0)
	if shared == nil {
		return Point{}, errNoMemory
	}
	return Point{shared, 1}, nil
}

// Reached reports whether the stream has come to the point.
func (p Point) Reached() bool { return p.shared == nil || load(&p.shared.counter) >= p.position }

// Time returns the monotonic clock's reading when a [Record] entry reached the point, if one has.
func (p Point) Time() (time.Duration, bool) {
	if p.shared == nil || !p.Reached() {
		return 0, false
	}
	return time.Duration(p.shared.time), true
}

// Hold adds a holder.
func (p Point) Hold() Point {
	hold(p.shared)
	return p
}

// Release removes a holder.
func (p Point) Release() { release(p.shared) }

// Graph is a list of entries, which lasts until its last holder releases it.
type Graph struct {
	shared *C.hostrt_shared
	size   uint64
}

// NewGraph copies entries made by [Entry.Append].
func NewGraph(entries []byte) (Graph, error) {
	g := Graph{C.hostrt_new_shared(C.uint64_t(len(entries))), uint64(len(entries))}
	if g.shared == nil {
		return Graph{}, errNoMemory
	}
	copy(g.Entries(), entries)
	return g, nil
}

// Entries returns the graph's own memory.
func (g Graph) Entries() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(g.shared)), line+g.size)[line:]
}

// Hold adds a holder.
func (g Graph) Hold() Graph {
	hold(g.shared)
	return g
}

// Release removes a holder.
func (g Graph) Release() { release(g.shared) }

func hold(shared *C.hostrt_shared) {
	if shared != nil {
		atomic.AddUint64((*uint64)(&shared.holders), 1)
	}
}

func release(shared *C.hostrt_shared) {
	if shared != nil {
		C.hostrt_release(shared)
	}
}
