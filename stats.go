package goccl

import (
	"cmp"
	"maps"
	"slices"
)

// Stats counts the calls that a rank has queued. A captured call counts once, however often its
// graph is replayed, and a refused call does not count.
type Stats struct {
	Calls uint64
	// Bytes adds up the calls' counts times their element sizes. Where there is a share for each
	// rank, the count is that of one share. An Exchange counts what it sends and what it receives.
	Bytes uint64
	// Algorithms divides the totals, in order of collective and then of algorithm.
	Algorithms []AlgorithmStats
}

// AlgorithmStats is one algorithm's part of [Stats].
type AlgorithmStats struct {
	Collective   string // such as "AllReduce"; "Exchange" for sends and receives
	Algorithm    string // as WithAlgorithm takes it; empty for Exchange
	Calls, Bytes uint64
}

// tally is guarded by the communicator's turn, which spares each call two atomic additions.
type tally struct{ calls, bytes uint64 }

func (t *tally) add(bytes int) {
	t.calls++
	t.bytes += uint64(bytes)
}

// Stats returns the counts since Init, also after a failure or Close. It takes its turn as a call
// does: it waits for another goroutine's set-up, and must not run at the same time as Close.
func (c *Comm) Stats() Stats {
	c.turn.Lock()
	defer c.turn.Unlock()
	var stats Stats
	rows := map[[2]string]AlgorithmStats{}
	include := func(collective, algorithm string, t tally) {
		if t.calls == 0 {
			return
		}
		key := [2]string{collective, algorithm}
		rows[key] = AlgorithmStats{collective, algorithm, rows[key].Calls + t.calls, rows[key].Bytes + t.bytes}
		stats.Calls += t.calls
		stats.Bytes += t.bytes
	}
	for key, p := range c.plans {
		include(key.collective.String(), key.algorithm, p.used)
	}
	include("Exchange", "", c.exchange.used)
	stats.Algorithms = slices.SortedFunc(maps.Values(rows), func(a, b AlgorithmStats) int {
		return cmp.Or(cmp.Compare(a.Collective, b.Collective), cmp.Compare(a.Algorithm, b.Algorithm))
	})
	return stats
}
