package api

import (
	"errors"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
)

// piecewise describes a transfer for each element of b.
func piecewise(describe func(*goccl.Buffer[int32], int) goccl.Transfer, b *goccl.Buffer[int32], peer int) []goccl.Transfer {
	transfers := make([]goccl.Transfer, b.Len())
	for i := range transfers {
		transfers[i] = describe(b.Slice(i, i+1), peer)
	}
	return transfers
}

func TestALargeGroupServesAPeerThatGroupsOtherwise(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) { askAndAnswer(t, c, false) }, job(2, 0))
	onJobs(t, func(t *testing.T, c *goccl.Comm) { askAndAnswer(t, c, true) }, job(2, 1))
}

// askAndAnswer gives rank 0 one group, with an empty transfer and one that is larger than the slots in
// the middle of its sends. Rank 1 takes them in several groups, and only then answers, with fewer.
func askAndAnswer(t *testing.T, c *goccl.Comm, captured bool) {
	const n, answers = 5000, 100
	me, b, answer := c.Rank(), alloc[int32](t, c, n+beyondDucts), alloc[int32](t, c, answers)
	fill(t, b, func(i int) int { return datum(me, i) })
	fill(t, answer, func(i int) int { return datum(me, i) })
	many := func(describe func(*goccl.Buffer[int32], int) goccl.Transfer) []goccl.Transfer {
		return slices.Insert(piecewise(describe, b.Slice(0, n), 1-me), n/2, describe(b.Slice(0, 0), 1-me), describe(b.Slice(n, b.Len()), 1-me))
	}
	groups := [][]goccl.Transfer{slices.Concat(piecewise(goccl.RecvFrom, answer, 1), many(goccl.SendTo))}
	if me == 1 {
		groups = append(slices.Collect(slices.Chunk(many(goccl.RecvFrom), 1700)), piecewise(goccl.SendTo, answer, 0))
	}
	queue := func() (err error) {
		for _, group := range groups {
			err = errors.Join(err, goccl.Exchange(c, group))
		}
		return err
	}
	if captured {
		graph := capture(t, c, queue)
		defer graph.Close()
		queue = func() error { return c.Stream().Replay(graph) }
	}
	succeeds(t, queue())
	holds(t, b, "what rank 0 sent", func(i int) int { return datum(0, i) })
	holds(t, answer, "what rank 1 sent", func(i int) int { return datum(1, i) })
}

// capture returns once every rank has its graph.
func capture(t *testing.T, c *goccl.Comm, queue func() error) device.Graph {
	t.Helper()
	graph, err := c.Stream().Capture(queue)
	succeeds(t, errors.Join(err, c.Group().Session().Barrier(t.Context())))
	return graph
}

// The capture has the first large group, so it also takes the table.
func TestALargeGroupInAGraph(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) { swapInAGraph(t, c, 2500, 3) }, job(2, 0))
}

// The group is a little more than one kernel serves. Cut in the order of its list, it would deadlock.
func TestAGroupThatNeedsTwoKernels(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) { swapInAGraph(t, c, 32_600, 1) }, job(2, 0))
}

// swapInAGraph has two ranks swap n elements, one by one and in place, in one captured group.
func swapInAGraph(t *testing.T, c *goccl.Comm, n, replays int) {
	b, peer := alloc[int32](t, c, n), 1-c.Rank()
	group := slices.Concat(piecewise(goccl.SendTo, b, peer), piecewise(goccl.RecvFrom, b, peer))
	graph := capture(t, c, func() error { return goccl.Exchange(c, group) })
	defer graph.Close()
	for replay := range replays {
		fill(t, b, func(i int) int { return datum(c.Rank(), i+replay) })
		succeeds(t, c.Stream().Replay(graph))
		holds(t, b, "the buffer", func(i int) int { return datum(peer, i+replay) })
	}
}

// Rank 1 begins only when rank 0's call has returned, which copies behind its kernel would prevent.
func TestALargeGroupWithItselfDoesNotBlockTheCaller(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) {
		const n = 2500
		me, src, dst := c.Rank(), alloc[int32](t, c, n+1), alloc[int32](t, c, n+1)
		fill(t, src, func(i int) int { return datum(0, i) })
		succeeds(t, goccl.PrepareTransfers(c, 1-me))
		if me == 0 {
			own := slices.Concat(piecewise(goccl.RecvFrom, dst.Slice(0, n), 0), piecewise(goccl.SendTo, src.Slice(0, n), 0))
			succeeds(t, goccl.Exchange(c, append(own, goccl.RecvFrom(dst.Slice(n, n+1), 1))))
		}
		succeeds(t, c.Group().Session().Barrier(t.Context()))
		if me == 0 {
			holds(t, dst, "the receives", func(i int) int { return datum(0, i) })
		} else {
			succeeds(t, goccl.Send(c, src.Slice(n, n+1), 0))
		}
	}, job(2, 0), job(2, 1))
}
