package pointtopoint

import "github.com/goccl/goccl/jit"

// entry is a transfer in its queue, which holds those with one peer in one direction. Its replaces
// is an index among the entries.
type entry struct {
	transfer
	next int // 0 after the last
}

// queues puts transfers in the order that the kernel wants, in memory that is reused.
type queues struct {
	entries []entry
	latest  []int // one more than each queue's last entry; zeros between calls
	later   []int // transfers that are not the first of their queue
	places  []int // of each transfer, among the entries
}

// arrange returns entries that begin with the first of each queue, and the number of queues.
func (q *queues) arrange(transfers []transfer, ranks int) ([]entry, int) {
	if q.latest == nil {
		q.latest = make([]int, 2*ranks)
	}
	q.entries, q.later = q.entries[:0], q.later[:0]
	q.places = resized(q.places, len(transfers))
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
		if t.replaces != 0 {
			q.entries[q.places[i]].replaces = q.places[t.replaces-1] + 1
		}
	}
	for _, first := range q.entries[:count] {
		q.latest[first.queue()] = 0
	}
	return q.entries, count
}

func (q *queues) add(i int, t transfer) {
	q.places[i] = len(q.entries)
	q.entries = append(q.entries, entry{transfer: t})
	q.latest[t.queue()] = len(q.entries)
}

// pack adds an Entries<size>.
func (p *plan) pack(args *jit.Args, entries []entry, size int) {
	for _, t := range entries {
		args.Ptr(t.ptr)
		args.Uint64(uint64(t.bytes))
		args.Uint64(uint64(t.stamp))
		args.Uint32(uint32(t.next | t.peer<<16))
		args.Uint32(uint32(2*p.mesh.Seat(t.peer) + t.queue()%2 | t.replaces<<16))
	}
	for range (size - len(entries)) * entryBytes / 8 {
		args.Uint64(0)
	}
}
