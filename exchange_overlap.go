package goccl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/goccl/goccl/internal/sendrecv"
)

// extent is the memory that a transfer uses.
type extent struct {
	start, end uintptr
	written    bool
	index      int // in others, or -1 for a transfer with this rank itself
}

// checkOverlap refuses a receive into memory that another transfer uses, unless it is in place.
func (x *exchange) checkOverlap() error {
	x.extents = x.extents[:0]
	add := func(t sendrecv.Transfer, index int) {
		if t.Count > 0 {
			x.extents = append(x.extents, extent{t.Ptr, t.Ptr + uintptr(t.Bytes()), !t.Sending, index})
		}
	}
	for i, t := range x.others {
		add(t, i)
	}
	for i, t := range x.sent {
		if add(t, -1); t.Ptr != x.received[i].Ptr { // in place, nothing is written
			add(x.received[i], -1)
		}
	}
	slices.SortFunc(x.extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var used, written uintptr // the ends so far
	for i := 0; i < len(x.extents); i++ {
		e := x.extents[i]
		if i+1 < len(x.extents) && x.pairInPlace(e, x.extents[i+1]) {
			e.written = true
			i++
		}
		if e.start < written || e.start < used && e.written {
			return fmt.Errorf("%w: a group receives into memory at %#x that another of its transfers uses; "+
				"use buffers that are apart, or the very buffer of one send to another rank", errors.ErrUnsupported, e.start)
		}
		if used = max(used, e.end); e.written {
			written = e.end
		}
	}
	return nil
}

// pairInPlace ties a receive to a send, if a and b are such a pair in one buffer.
func (x *exchange) pairInPlace(a, b extent) bool {
	if a.start != b.start || a.end != b.end || a.written == b.written || min(a.index, b.index) < 0 {
		return false
	}
	if a.written {
		a, b = b, a
	}
	x.others[b.index].Replaces = a.index + 1
	return true
}

// checkTurns refuses a receive in place whose send comes later among the sends to its peer than the
// receive does among those from its own. Ranks that all did so would wait for each other.
func (x *exchange) checkTurns() error {
	if !slices.ContainsFunc(x.others, func(t sendrecv.Transfer) bool { return t.Replaces != 0 }) {
		return nil
	}
	if x.queued == nil {
		x.queued = map[queue]int{}
	}
	clear(x.queued)
	x.turns = x.turns[:0]
	for _, t := range x.others {
		q := queue{t.Peer, t.Sending}
		x.queued[q]++
		x.turns = append(x.turns, x.queued[q])
	}
	for i, t := range x.others {
		if send := t.Replaces - 1; send >= 0 && x.turns[send] > x.turns[i] {
			return fmt.Errorf("%w: the group's receive %d from rank %d is in place of its send %d to rank %d, which could deadlock; "+
				"list that send earlier, or use buffers that are apart", errors.ErrUnsupported, x.turns[i], t.Peer, x.turns[send], x.others[send].Peer)
		}
	}
	return nil
}

// queue names the transfers with one peer in one direction, which keep their order.
type queue struct {
	peer    int
	sending bool
}
