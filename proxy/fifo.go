package proxy

import "sync/atomic"

// The sizes of goccl::detail::Fifo.
const (
	capacity = 1024
	maxPorts = 8192
)

// fifo mirrors goccl::detail::Fifo, and lies in pinned memory.
type fifo struct {
	entries [capacity][4]atomic.Uint64
	tail    atomic.Uint64
	_       [15]uint64
	flushed [maxPorts]atomic.Uint64
}

// Trigger is what a kernel pushed: a goccl::Trigger. Its meaning is up to the port's handler.
type Trigger struct {
	Op             uint16
	Dst, Src, Size uint64
	Flush          bool // the kernel waits until the handler has finished with it
}

// peek returns the entry with this index, if all of it has arrived.
func (f *fifo) peek(index uint64) (t Trigger, port uint32, ok bool) {
	const top = 1 << 63
	entry, lap := &f.entries[index%capacity], ^(index/capacity)<<63
	// Acquire: each load orders the kernel's earlier accesses before the handler's.
	last := entry[3].Load() ^ lap
	if last&top != 0 {
		return t, 0, false
	}
	dst, src, size := entry[0].Load()^lap, entry[1].Load()^lap, entry[2].Load()^lap
	if (dst|src|size)&top != 0 {
		return t, 0, false
	}
	return Trigger{
		Op: uint16(last >> 32), Flush: last>>48&1 != 0,
		Dst: dst | last<<3&top, Src: src | last<<2&top, Size: size | last<<1&top,
	}, uint32(last), true
}
