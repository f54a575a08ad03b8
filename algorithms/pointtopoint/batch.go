package pointtopoint

import (
	"fmt"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/fault"
)

// transfer is an algorithms.Transfer as the kernel needs it.
type transfer struct {
	ptr     uintptr
	bytes   int
	stamp   algorithms.Stamp
	peer    int
	sending bool
	round   int // how many transfers of the call come before it in its queue
	// replaces, if not 0, makes a receive in place: it is one more than the index of a send of the
	// same memory. Each part is received once it has been sent.
	replaces int
}

// queue numbers the transfers with one peer in one direction, which keep their order.
func (t *transfer) queue() int {
	if t.sending {
		return 2*t.peer + 1
	}
	return 2 * t.peer
}

// batch holds one call's transfers, in memory that the next call reuses.
type batch struct {
	others         []transfer // with other ranks
	peers          []int      // of others
	sent, received []transfer // with this rank itself

	lengths []int // of the queues; zeros between calls
	extents []extent
}

// fill checks a call's transfers, and divides them into those with other ranks and with this one.
func (b *batch) fill(call *algorithms.Call) error {
	b.others, b.peers, b.sent, b.received = b.others[:0], b.peers[:0], b.sent[:0], b.received[:0]
	for i := range call.Transfers {
		given := &call.Transfers[i]
		switch t := (transfer{ptr: given.Ptr, bytes: given.Bytes(), stamp: call.Stamp(given), peer: given.Peer, sending: given.Sending}); {
		case t.peer != call.Group.Rank():
			b.others, b.peers = append(b.others, t), append(b.peers, t.peer)
		case t.sending:
			b.sent = append(b.sent, t)
		default:
			b.received = append(b.received, t)
		}
	}
	if err := b.matchOwn(); err != nil {
		return err
	}
	b.numberRounds(call.Group.Size())
	b.pairInPlace()
	return nil
}

func (b *batch) numberRounds(ranks int) {
	if b.lengths == nil {
		b.lengths = make([]int, 2*ranks)
	}
	for i := range b.others {
		t := &b.others[i]
		t.round = b.lengths[t.queue()]
		b.lengths[t.queue()]++
	}
	for i := range b.others {
		b.lengths[b.others[i].queue()] = 0
	}
}

// matchOwn pairs this rank's sends to itself with its receives.
func (b *batch) matchOwn() error {
	if len(b.sent) != len(b.received) {
		return fmt.Errorf("%w: the group has %d sends to this rank itself and %d receives; put both ends in one Exchange",
			fault.ErrMismatch, len(b.sent), len(b.received))
	}
	for i, t := range b.sent {
		if want := b.received[i].stamp; t.stamp != want {
			return fmt.Errorf("%w: this rank sends itself %v, but receives %v; they must match in order", fault.ErrMismatch, t.stamp, want)
		}
	}
	return nil
}
