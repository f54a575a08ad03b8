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

// To cover another collective, give it a row here and a case in queue and in prepare.
var collectives = []*collective{
	{id: algorithms.AllReduce, terms: func(at position) []term { return fromAll(at.ranks, 0) }},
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
	default:
		return fmt.Errorf("the suite cannot call %v", call.id)
	}
}

func (element[T]) prepare(c *goccl.Comm, call *call, opts ...goccl.Option) error {
	switch call.id {
	case algorithms.AllReduce:
		return goccl.Prepare[T](c, call.kind.Op, opts...)
	default:
		return fmt.Errorf("the suite cannot prepare %v", call.id)
	}
}
