package bench

import (
	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

// Collective is an operation that can be benchmarked. To add one, give it a row in Collectives
// and a case in typedBuffers.bind.
type Collective struct {
	Name    string // of its subcommand
	Summary string
	ID      algorithms.Collective
	// busFactor turns size / time into the rate on each rank's link.
	busFactor func(ranks float64) float64
	// lay divides a buffer of count elements.
	lay func(count int, at seat) layout
}

// Collectives lists what can be benchmarked. The first is the default.
var Collectives = []Collective{{
	Name: "allreduce", Summary: "Time all-reduce", ID: algorithms.AllReduce,
	busFactor: func(n float64) float64 { return 2 * (n - 1) / n },
	lay: func(count int, at seat) layout {
		all := span{0, count}
		return layout{count: count, src: all, dst: all, want: []expected{{span: all, ranks: span{0, at.ranks}}}}
	},
}}

// seat is a rank's part in a call.
type seat struct{ rank, ranks, root int }

// span is a run of elements, or of ranks.
type span struct{ start, count int }

func (s span) end() int { return s.start + s.count }

// layout says where a call's operands lie, and what it must produce.
type layout struct {
	count    int  // the table's count
	src, dst span // in one buffer if in place, and otherwise in two
	want     []expected
}

// expected says that a part of dst combines some ranks' inputs.
type expected struct {
	span       // from the start of dst
	ranks span // whose inputs
	index int  // from which of their elements
}

func (b *typedBuffers[T]) bind(k *call) func() error {
	dst, src := b.operands(k)
	switch k.collective {
	case algorithms.AllReduce:
		return func() error { return goccl.AllReduce(b.comm, dst, src, k.op, k.options...) }
	default:
		return func() error { return errNoCall(k.collective) }
	}
}
