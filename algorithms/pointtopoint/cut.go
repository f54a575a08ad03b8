package pointtopoint

import "slices"

// cutter divides a call that has too many transfers for one launch, in memory that is reused.
//
// Round n of a call holds the n-th transfer of each of its queues. A launch takes as many whole
// rounds as fit, and one round always does. How the program interleaved its queues plays no part.
//
// Joining rounds only removes waits, so a program that would finish round by round finishes wherever
// each rank's launches end. It does finish if the two ends of each transfer give it the same round.
// Take the lowest round with an unfinished transfer: all before it is done, so both ends are running
// it. A receive in place waits only for a send of its own round or a lower one, which is running
// too, or done.
//
// What is left is a peer that holds up a transfer of one launch for that of a later one, such as by
// receiving everything before it sends anything. No cut could serve both that peer and one that
// does the opposite, which is why the table is as large as the kernel allows.
type cutter struct {
	launches [][]transfer
	sorted   []transfer // by round
	places   []int      // of each transfer, in sorted
	ends     []int      // of each round, in sorted
}

// cut returns launches of at most room transfers. In each, replaces counts from that launch's first.
func (c *cutter) cut(transfers []transfer, room int) [][]transfer {
	if c.launches = c.launches[:0]; len(transfers) <= room {
		c.launches = append(c.launches, transfers)
		return c.launches
	}
	c.sort(transfers)
	first := 0
	for round, end := range c.ends {
		if round+1 < len(c.ends) && c.ends[round+1]-first <= room {
			continue
		}
		launch := c.sorted[first:end]
		for i := range launch {
			launch[i].replaces = max(launch[i].replaces-first, 0) // a send of an earlier launch is done
		}
		c.launches, first = append(c.launches, launch), end
	}
	return c.launches
}

// sort is a counting sort by round.
func (c *cutter) sort(transfers []transfer) {
	c.ends = c.ends[:0]
	for _, t := range transfers {
		if t.round == len(c.ends) {
			c.ends = append(c.ends, 0)
		}
		c.ends[t.round]++
	}
	start := 0
	for round, n := range c.ends { // each begins at its round's start, and moves up as that is filled
		c.ends[round], start = start, start+n
	}
	c.sorted, c.places = resized(c.sorted, len(transfers)), resized(c.places, len(transfers))
	for i, t := range transfers {
		c.places[i] = c.ends[t.round]
		c.ends[t.round]++
	}
	for i, t := range transfers {
		if t.replaces != 0 {
			t.replaces = c.places[t.replaces-1] + 1
		}
		c.sorted[c.places[i]] = t
	}
}

// resized returns n elements that hold anything, in s's memory if they fit.
func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
