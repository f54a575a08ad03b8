package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/base/prose"
	"github.com/goccl/goccl/internal/base/settings"
	"github.com/goccl/goccl/internal/group/job"
)

const (
	// maxListed is how many ranks' last calls a message spells out.
	maxListed = 8
	// maxAsked is the largest job in which a warning asks every rank what it is doing. All may warn
	// at once, which costs size² messages.
	maxAsked = 128
)

// wait is a long wait of this rank.
type wait struct {
	what  string
	peers []int // that it waits for directly
	mine  *report
}

// newWait describes the wait in progress. waiter names it, unless it is in a collective call.
func (m *Monitor) newWait(waiter string, peers []int) wait {
	w := wait{what: waiter, mine: m.state()}
	w.peers = slices.DeleteFunc(job.Union(w.mine.Waiting, peers), func(rank int) bool { return rank == m.job.Rank() })
	if w.mine.Call != nil && w.mine.Running {
		w.what = fmt.Sprintf("call %d, %s,", w.mine.Call.Number, w.mine.Text)
	}
	return w
}

// findLate follows the chain of waits to the ranks that are not themselves waiting, and says what
// those and the ranks between are doing. It gives an error instead if one has made another call.
func (m *Monitor) findLate(w wait) (late []int, doing string, conflict error) {
	answers, mine, me := m.ask(), w.mine, m.job.Rank()
	seen := slices.Clone(w.peers)
	for i := 0; i < len(seen); i++ {
		rank := seen[i]
		answer := answers[rank]
		if answer == nil || len(answer.Waiting) == 0 {
			late = append(late, rank)
		}
		if answer == nil {
			continue
		}
		if conflict := mine.conflict(me, me, rank, answer); conflict != nil {
			return nil, "", conflict
		}
		for _, next := range answer.Waiting {
			if next != me && !slices.Contains(seen, next) {
				seen = append(seen, next)
			}
		}
	}
	// A thread waits for one peer at a time, so more may be missing than the kernels have named.
	for rank := range m.job.Size() {
		answer := answers[rank]
		behind := answer != nil && len(answer.Waiting) == 0 && mine.Running && (answer.Call == nil || answer.Call.Number < mine.Call.Number)
		// Rank 0 usually relays the answers, so it is the suspect if none has come.
		silent := answer == nil && !m.job.Session.Left(rank) && (len(answers) > 0 || rank == 0)
		if rank != me && (behind || silent) {
			late = job.Union(late, []int{rank})
		}
	}
	if len(late) == 0 {
		late = w.peers
	}
	slices.Sort(late)
	shown := slices.Concat(late, slices.DeleteFunc(seen, func(rank int) bool { return slices.Contains(late, rank) }))
	var parts []string
	for _, rank := range shown[:min(len(shown), maxListed)] {
		parts = append(parts, fmt.Sprintf("rank %d %s", rank, answers[rank].activity()))
	}
	return late, strings.Join(parts, "; "), nil
}

// warnIfLate logs a wait that has grown long, at longer and longer intervals. It ends one that has no
// timeout, if nothing is left to tell a late peer from a dead one.
func (m *Monitor) warnIfLate() {
	m.mu.Lock()
	waited, waiter := m.longest, "a kernel"
	if m.longest = 0; !m.hostSince.IsZero() && time.Since(m.hostSince) > waited {
		waited, waiter = time.Since(m.hostSince), "a first send or receive"
	}
	m.mu.Unlock()
	if m.job.Timeout == settings.NoTimeout && waited > settings.DefaultTimeout && !m.job.Session.Relayed() {
		w := m.newWait(waiter, nil)
		m.job.Abort(&fault.Error{Kind: fault.ErrTimeout, Rank: m.job.Rank(), Peers: w.peers, Detail: fmt.Sprintf(
			"%s waited %v for %s, and the process that would report a death has exited; keep the one that made the ID running, or set GOCCL_TIMEOUT",
			w.what, settings.DefaultTimeout, prose.Ranks(w.peers))})
		return
	}
	if waited < m.job.WarnAfter || time.Since(m.warned) < settings.WarningGap(m.job.WarnAfter, waited/2) {
		return
	}
	m.warned = time.Now()
	w := m.newWait(waiter, nil)
	if len(w.peers) == 0 {
		return
	}
	late, details := w.peers, []any{"in", strings.TrimSuffix(w.what, ","), "waited", waited.Round(tick)}
	if m.job.Size() <= maxAsked && m.job.Session.Relayed() {
		var doing string
		var conflict error
		if late, doing, conflict = m.findLate(w); conflict != nil {
			return // rank 0 finds it too, and fails the job
		}
		details = append(details, "doing", doing)
	}
	m.job.Logger.Warn("still waiting for "+prose.Ranks(late), details...)
}
