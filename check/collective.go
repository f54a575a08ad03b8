package check

import (
	"fmt"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

// collective says what a collective must do. A buffer is one share of the call's count, or has
// one for each rank. In place, the shorter buffer is this rank's share of the longer.
type collective struct {
	id                   algorithms.Collective
	dstShares, srcShares bool // one for each rank
	// terms returns what makes up a share of a rank's dst. With none, it must stay as it was.
	terms func(at position) []term
}

// position is a share of dst on one rank.
type position struct{ rank, share, root, ranks int }

// term is a share of src on one rank.
type term struct{ rank, share int }

// To cover another collective, give it a row here and a case in queue.
var collectives = []*collective{
	{id: algorithms.AllReduce, terms: func(at position) []term { return fromAll(at.ranks, 0) }},
	{id: algorithms.AllGather, dstShares: true, terms: func(at position) []term { return []term{{at.share, 0}} }},
	{id: algorithms.ReduceScatter, srcShares: true, terms: func(at position) []term { return fromAll(at.ranks, at.rank) }},
	{id: algorithms.Broadcast, terms: func(at position) []term { return []term{{at.root, 0}} }},
	{id: algorithms.Reduce, terms: func(at position) []term {
		if at.rank != at.root {
			return nil
		}
		return fromAll(at.ranks, 0)
	}},
	{id: algorithms.AllToAll, dstShares: true, srcShares: true, terms: func(at position) []term { return []term{{at.share, at.rank}} }},
	{id: algorithms.Barrier, terms: func(position) []term { return nil }},
}

func fromAll(ranks, share int) []term {
	terms := make([]term, ranks)
	for rank := range terms {
		terms[rank] = term{rank, share}
	}
	return terms
}

func (element[T]) queue(c *goccl.Comm, call *call, dst, src buffer, opts ...goccl.Option) error {
	to, from := dst.(typed[T]).Buffer, src.(typed[T]).Buffer
	switch call.id {
	case algorithms.AllReduce:
		return goccl.AllReduce(c, to, from, call.kind.Op, opts...)
	case algorithms.AllGather:
		return goccl.AllGather(c, to, from, opts...)
	case algorithms.ReduceScatter:
		return goccl.ReduceScatter(c, to, from, call.kind.Op, opts...)
	case algorithms.Broadcast:
		return goccl.Broadcast(c, to, from, call.root, opts...)
	case algorithms.Reduce:
		return goccl.Reduce(c, to, from, call.kind.Op, call.root, opts...)
	case algorithms.AllToAll:
		return goccl.AllToAll(c, to, from, opts...)
	case algorithms.Barrier:
		return goccl.Barrier(c, opts...)
	default:
		return fmt.Errorf("the suite cannot call %v", call.id)
	}
}

func (element[T]) prepare(c *goccl.Comm, call *call, opts ...goccl.Option) error {
	return goccl.Prepare[T](c, call.kind.Op, append(opts, goccl.For(call.id))...)
}
