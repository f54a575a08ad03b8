package api

import (
	"testing"

	"github.com/goccl/goccl"
)

// The scratch is larger than the slots, so a receive that waited for any of its sends could deadlock.
// The pair in place behind it must still carry the old contents.
func TestOverlapOfOneScratchBuffer(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) {
		me, next, previous := c.Rank(), (c.Rank()+1)%3, (c.Rank()+2)%3
		scratch, b := alloc[int32](t, c, beyondDucts), alloc[int32](t, c, beyondDucts)
		fill(t, b, func(i int) int { return datum(me, i) })
		succeeds(t, goccl.Exchange(c, []goccl.Transfer{
			goccl.RecvFrom(scratch, previous), goccl.SendTo(scratch, previous), goccl.SendTo(scratch, me), goccl.RecvFrom(scratch, me),
			goccl.RecvFrom(scratch, next), goccl.SendTo(scratch, next),
			goccl.RecvFrom(b, previous), goccl.SendTo(b, next),
		}))
		holds(t, b, "the buffer in place", func(i int) int { return datum(previous, i) })
	}, job(3, 0), job(3, 2))
}

// move is a send of n elements to the rank that is some steps on, and the receive from as far back.
type move struct{ steps, from, to, n int }

func TestOverlapSpoilsOnlySharedElements(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) {
		b := alloc[int32](t, c, 100_000)
		moveWithin(t, c, b, "a receive after its send", move{1, 0, 30_000, 50_000})
		moveWithin(t, c, b, "a receive before its send", move{1, 30_000, 1, 50_000})
		moveWithin(t, c, b, "two receives", move{1, 0, 40_000, 30_000}, move{2, 5, 60_000, 30_000})
		moveWithin(t, c, b, "up within the rank", move{0, 0, 30_000, 50_000})
		moveWithin(t, c, b, "down within the rank", move{0, 30_000, 3, 50_000})
		moveWithin(t, c, b, "crossed", move{1, 0, 20_000, 20_000}, move{1, 20_000, 0, 20_000}, move{1, 50_000, 70_000, 9})
		moveWithin(t, c, b, "an uneven all-to-all", move{0, 0, 50_000, 20_000}, move{1, 20_000, 0, 11_000}, move{2, 31_000, 11_000, 25_000})
	}, job(3, 0), job(3, 2))
}

// moveWithin makes one group of moves within b, and checks every element that is specified.
func moveWithin(t *testing.T, c *goccl.Comm, b *goccl.Buffer[int32], what string, moves ...move) {
	t.Helper()
	me, size := c.Rank(), c.Size()
	var group []goccl.Transfer
	writers, got := make([]int, b.Len()), make([]int32, b.Len())
	for _, m := range moves {
		group = append(group, goccl.SendTo(b.Slice(m.from, m.from+m.n), (me+m.steps)%size), goccl.RecvFrom(b.Slice(m.to, m.to+m.n), (me+size-m.steps)%size))
		for i := range m.n {
			writers[m.to+i]++
		}
	}
	fill(t, b, func(i int) int { return datum(me, i) })
	succeeds(t, goccl.Exchange(c, group))
	succeeds(t, b.CopyTo(got))
	holds(t, b, what, func(i int) int {
		for _, m := range moves {
			if i < m.to || i >= m.to+m.n {
				continue
			}
			if source := m.from + i - m.to; writers[i] == 1 && writers[source] == 0 {
				return datum((me+size-m.steps)%size, source)
			}
			return int(got[i])
		}
		return datum(me, i)
	})
}
