package experts

import (
	"cmp"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/inference/kit"
)

// Element is a type that tokens can be dispatched in.
type Element interface {
	goccl.BFloat16 | goccl.Float16 | goccl.Float8E4M3
}

// Batch is a rank's tokens, and the experts that they have chosen. Ranks may have different numbers
// of tokens; one with none gives empty buffers.
//
// With n = ⌈Experts / ranks⌉, rank r has the experts from r·n up to (r+1)·n.
type Batch[T Element] struct {
	Hidden, Experts, TopK int

	Tokens  *goccl.Buffer[T]       // Hidden for each token
	Scales  *goccl.Buffer[float32] // nil, or any fixed number for each token, which travel with it
	Indices *goccl.Buffer[int32]   // TopK for each token: different experts, or -1 for none
	Weights *goccl.Buffer[float32] // one for each index
	Route   *goccl.Buffer[int32]   // as long as Indices; a dispatch fills it for [Combine]
}

// Inbox is what a rank receives. Its capacity, the number of rows in Tokens, is the same on every rank.
// On one node, a dispatch of many tokens is faster if Tokens, Scales, Rows and Weights are symmetric.
type Inbox[T Element] struct {
	// Tokens gets a row for each token that chose any expert here, in order of rank and then of token.
	Tokens  *goccl.Buffer[T]
	Scales  *goccl.Buffer[float32] // those of each row; nil if the batch has none
	Sources *goccl.Buffer[int32]   // for each rank, how many of the rows are from it

	// Counts says how many tokens chose each of the n experts here. Rows lists the first expert's rows,
	// ascending, then the next one's, and so on, and Weights has the weight of each of those choices.
	// Both have room for TopK times the capacity.
	Counts  *goccl.Buffer[int32]
	Rows    *goccl.Buffer[int32]
	Weights *goccl.Buffer[float32]
}

// Dispatch queues the sending of each token to the ranks that have its experts. A bad index, or more
// rows than an inbox holds, fails the communicator with an error that names a rank and a token.
func Dispatch[T Element](c *goccl.Comm, in Inbox[T], b Batch[T], opts ...goccl.Option) error {
	return dispatch(c, &in, &b, whole, opts)
}

// DispatchSend is the first half of a [Dispatch]. Once it is done, the batch's inputs may be overwritten
// and its Route is ready. The inbox must be left alone until [DispatchWait] is done.
func DispatchSend[T Element](c *goccl.Comm, in Inbox[T], b Batch[T], opts ...goccl.Option) error {
	return dispatch(c, &in, &b, send, opts)
}

// DispatchWait is the second half of a [Dispatch], and takes the same inbox and batch as the first.
func DispatchWait[T Element](c *goccl.Comm, in Inbox[T], b Batch[T], opts ...goccl.Option) error {
	return dispatch(c, &in, &b, wait, opts)
}

// The halves of a dispatch.
const (
	whole = iota
	send
	wait
)

// A dispatch's buffers, in the order of the kernels' Dispatch, and then its Ints.
const (
	inTokens = iota
	tokens
	inScales
	scales
	inRows
	indices
	inWeights
	weights
	inCounts
	inSources
	route
)

const hiddenAt, expertsAt, choicesAt, scalesAt, halfAt = 0, 1, 2, 3, 4

func dispatch[T Element](c *goccl.Comm, in *Inbox[T], b *Batch[T], half int, opts []goccl.Option) error {
	if errDispatch != nil {
		return errDispatch
	}
	inScales, scales, rowScales := in.Scales, b.Scales, 0
	if inScales == nil && scales == nil { // a call takes no nil, so the weights stand for none
		inScales, scales = b.Weights, b.Weights
	} else if b.Hidden > 0 && in.Tokens.Len() >= b.Hidden {
		rowScales = inScales.Len() / (in.Tokens.Len() / b.Hidden)
	}
	return goccl.Call[T](c, DispatchCollective, goccl.Args{
		Count: in.Tokens.Len(), Ints: []int{b.Hidden, b.Experts, b.TopK, rowScales, half},
		Buffers: []goccl.AnyBuffer{in.Tokens, b.Tokens, inScales, scales, in.Rows, b.Indices, in.Weights, b.Weights, in.Counts, in.Sources, b.Route},
	}, opts...)
}

// DispatchCollective is that of [Dispatch] and its halves, for [goccl.For] and selectors.
var DispatchCollective, errDispatch = kit.Define(algorithms.Definition{
	Name: "ExpertDispatch", Check: checkDispatch, Ints: []string{"hidden", "experts", "topk", "scales", "half"},
	Buffers: []string{"Inbox.Tokens", "Batch.Tokens", "Inbox.Scales", "Batch.Scales", "Inbox.Rows", "Batch.Indices",
		"Inbox.Weights", "Batch.Weights", "Inbox.Counts", "Inbox.Sources", "Batch.Route"},
}, kit.Algorithm{
	Label: name, Types: []algorithms.Type{algorithms.BFloat16, algorithms.Float16, algorithms.Float8E4M3}, Untyped: true,
	Files: files, File: "dispatch.cu", Kernels: kit.Named("direct", "staged", "arrived", "agreed", "relayed"), Tunings: grid(dispatchThreads), Plan: newDispatchPlan,
})

func checkDispatch(c *algorithms.Call) error {
	hidden, experts, choices, rowScales := c.Ints[hiddenAt], c.Ints[expertsAt], c.Ints[choicesAt], c.Ints[scalesAt]
	if err := cmp.Or(checkRanks(c), inRange(c, "Hidden", hidden, 1, mostHidden), inRange(c, "Experts", experts, 1, mostExperts),
		inRange(c, "TopK", choices, 1, mostChoices), inRange(c, "number of scales for a token", rowScales, 0, hidden)); err != nil {
		return err
	}
	capacity, inboxErr := rowsIn(c, inTokens, hidden)
	count, batchErr := rowsIn(c, tokens, hidden)
	if b := c.Buffers; rowScales == 0 && b[inScales] == b[weights] && b[scales] == b[weights] {
		b[inScales], b[scales] = algorithms.Buffer{Type: algorithms.Float32}, algorithms.Buffer{Type: algorithms.Float32}
	}
	const i32, f32 = algorithms.Int32, algorithms.Float32
	kit.Local(c, tokens, scales, indices, weights, inCounts, inSources, route)
	return cmp.Or(inboxErr, batchErr, c.Need(inTokens, c.Type, c.Count),
		c.Need(inScales, f32, capacity*rowScales), c.Need(scales, f32, count*rowScales),
		c.Need(inRows, i32, capacity*choices), c.Need(inWeights, f32, capacity*choices),
		c.Need(indices, i32, count*choices), c.Need(weights, f32, count*choices), c.Need(route, i32, count*choices),
		c.Need(inCounts, i32, kit.CeilDiv(experts, c.Group.Size())), c.Need(inSources, i32, c.Group.Size()),
		kit.Apart(c, 0, inTokens, inScales, inRows, inWeights, inCounts, inSources, route))
}
