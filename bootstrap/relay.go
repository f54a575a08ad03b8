package bootstrap

import (
	"errors"
	"time"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/base/prose"
)

// Goodbyes in a job above promptRanks are announced in batches: one at a time, closing would cost
// size² writes.
const (
	promptRanks   = 64
	announceDelay = 50 * time.Millisecond
)

// round is the collective that the hub is gathering.
type round struct {
	number int // Join is 0
	call   call
	opener int // the first rank to enter
	count  int // of ranks that have entered
	bytes  int // in their parts
}

// errGoodbye ends a member's read loop in good order.
var errGoodbye = errors.New("goodbye")

// handle acts on one frame from a member.
func (h *hub) handle(from *member, k kind, body []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	joining := h.round.call == callJoin
	switch {
	case k == kindGoodbye:
		return errGoodbye
	case h.err != nil:
		return nil
	case k == kindFault:
		e, err := decodeFault(body)
		if err == nil {
			h.fail(e)
		}
		return err
	case k == kindExpire:
		waited, err := decodeExpire(body)
		if err == nil {
			h.expire(from, waited)
		}
		return err
	case k == kindWho:
		if from.waiting {
			from.link.send(frame(kindMissing, rankList(h.missing())))
		}
		return nil
	case k == kindData && !joining:
		m, err := decodeMessage(body, len(h.members))
		if err == nil && !h.members[m.peer].gone {
			h.members[m.peer].link.send(message{from.rank, m.tag, m.data}.encode())
		}
		return err
	case k == kindEnter && h.left:
		return nil // the announcement ends the rank's wait
	case k == kindEnter && !from.waiting:
		e, err := decodeEntry(body)
		if err == nil {
			h.enter(from, e)
		}
		return err
	}
	return errMalformed
}

func (h *hub) enter(m *member, e entry) {
	r := &h.round
	if r.count == 0 {
		r.call, r.opener = e.call, m.rank
	}
	m.waiting, m.part = true, e.data
	r.count++
	r.bytes += len(e.data)
	switch {
	case e.call != r.call:
		h.fail(failure(fault.ErrMismatch, m.rank, []int{min(m.rank, r.opener), max(m.rank, r.opener)},
			"bootstrap call %d is %v on rank %d but %v on rank %d; make the same calls in the same order on every rank",
			r.number, e.call, m.rank, r.call, r.opener))
	case r.bytes > maxGather:
		h.fail(failure(fault.ErrAborted, m.rank, nil,
			"the parts of a bootstrap AllGather add up to more than %d MiB; gather less at a time", maxGather>>20))
	case r.count == len(h.members):
		var parts [][]byte
		if r.call == callAllGather {
			for _, m := range h.members {
				parts = append(parts, m.part)
			}
		}
		h.finishRound(encodeResult(parts))
	}
}

func (h *hub) finishRound(result []byte) {
	for _, m := range h.members {
		m.waiting, m.part = false, nil
	}
	h.round = round{number: h.round.number + 1}
	h.broadcast(result)
}

// missing returns the ranks that have yet to enter the round.
func (h *hub) missing() (ranks []int) {
	for rank, m := range h.members {
		if m == nil || !m.waiting {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// expire fails the job for a member that has waited too long, unless its answer is on the way.
func (h *hub) expire(m *member, waited time.Duration) {
	if !m.waiting || h.left {
		return
	}
	missing := h.missing()
	if h.round.call == callJoin {
		h.fail(failure(fault.ErrTimeout, m.rank, missing,
			"Join waited %v for %s; check that every rank was started, with the same ID or address and secret, or raise Timeout",
			waited, prose.Ranks(missing)))
		return
	}
	h.fail(failure(fault.ErrTimeout, m.rank, missing,
		"%v (bootstrap call %d) waited %v for %s; check that every rank makes the call, or raise Timeout",
		h.round.call, h.round.number, waited, prose.Ranks(missing)))
}

// depart takes out a member whose read loop has ended with why.
func (h *hub) depart(m *member, why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	m.gone = true
	h.present--
	if m.hosted {
		h.hosted--
	}
	switch {
	case !errors.Is(why, errGoodbye) || h.round.call == callJoin:
		h.fail(failure(fault.ErrPeerLost, h.reporter(), []int{m.rank},
			"rank %d went away without closing (%v): its process or machine died; see its output", m.rank, why))
	case h.present > 0:
		h.left = true
		h.unannounced = append(h.unannounced, m.rank)
		if len(h.members) <= promptRanks {
			h.announceLocked()
		} else if len(h.unannounced) == 1 {
			time.AfterFunc(announceDelay, h.announce)
		}
	}
	if h.present == 0 {
		h.end()
	}
}

// reporter picks the rank in whose name the hub reports what it saw: the lowest that is left.
func (h *hub) reporter() int {
	for _, m := range h.members {
		if m != nil && !m.gone {
			return m.rank
		}
	}
	return 0
}

func (h *hub) announce() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.announceLocked()
}

func (h *hub) announceLocked() {
	if len(h.unannounced) > 0 {
		h.broadcast(encodeLeft(h.unannounced))
		h.unannounced = nil
	}
}

func (h *hub) fail(e *fault.Error) {
	if h.err == nil {
		h.err = e
		h.freeAddress()
		h.announceLocked()
		h.broadcast(encodeFault(e))
	}
}

func (h *hub) broadcast(frame []byte) {
	for _, m := range h.members {
		if m != nil && !m.gone {
			m.link.send(frame)
		}
	}
}
