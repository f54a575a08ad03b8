package sendrecv

import (
	"slices"

	"github.com/goccl/goccl/jit"
)

// entry is a transfer in its queue, which holds those with one peer in one direction. Its Replaces
// counts entries.
type entry struct {
	Transfer
	next int // 0 after the last
}

func (t Transfer) queue() int {
	if t.Sending {
		return 2*t.Peer + 1
	}
	return 2 * t.Peer
}

type queues struct {
	entries []entry
	latest  []int // one more than each queue's last entry; zeros between calls
	later   []int // transfers that are not the first of their queue
	places  []int // of each transfer, among the entries
}

// arrange returns entries that begin with the first of each queue, and the number of queues.
func (q *queues) arrange(transfers []Transfer, ranks int) ([]entry, int) {
	if q.latest == nil {
		q.latest = make([]int, 2*ranks)
	}
	q.entries, q.later = q.entries[:0], q.later[:0]
	q.places = slices.Grow(q.places[:0], len(transfers))[:len(transfers)]
	for i, t := range transfers {
		if q.latest[t.queue()] == 0 {
			q.add(i, t)
		} else {
			q.later = append(q.later, i)
		}
	}
	count := len(q.entries)
	for _, i := range q.later {
		q.entries[q.latest[transfers[i].queue()]-1].next = len(q.entries)
		q.add(i, transfers[i])
	}
	for i, t := range transfers {
		if t.Replaces != 0 {
			q.entries[q.places[i]].Replaces = q.places[t.Replaces-1] + 1
		}
	}
	for _, first := range q.entries[:count] {
		q.latest[first.queue()] = 0
	}
	return q.entries, count
}

func (q *queues) add(i int, t Transfer) {
	q.places[i] = len(q.entries)
	q.entries = append(q.entries, entry{Transfer: t})
	q.latest[t.queue()] = len(q.entries)
}

// pack adds an Entries<size>.
func (e *Exchanger) pack(args *jit.Args, entries []entry, size int) {
	for _, t := range entries {
		args.Ptr(t.Ptr)
		args.Uint64(uint64(t.Bytes()))
		args.Uint64(t.Tag())
		args.Uint32(uint32(t.next | t.Peer<<16))
		args.Uint32(uint32(2*e.mesh.Seat(t.Peer) + t.queue()%2 | t.Replaces<<16))
	}
	for range (size - len(entries)) * entryBytes / 8 {
		args.Uint64(0)
	}
}
