package check

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

const mismatchLimit = 2 * time.Second

// disagreement is a call that most ranks make, and the one that the odd rank makes instead.
type disagreement struct {
	common, odd *call
	unprepared  bool // the odd call is
}

// mismatchCase makes a case of a way to disagree, which reports whether it applies. The two calls
// start out alike, in ordinary memory, whose addresses ranks do not compare.
func mismatchCase(name string, turn int, differ func(*trial, *disagreement) bool) testCase {
	return testCase{promise: NoSilentMismatch, name: name, peers: true, fatal: true, turn: turn, run: func(t *trial) error {
		common := t.call(usual, 1000, ordinaryApart)
		odd := *common
		d := &disagreement{common: common, odd: &odd}
		// A barrier takes no data to disagree on.
		if !differ(t, d) || !odd.accepts(t.Group(), odd.kind) || odd.id == algorithms.Barrier && odd.subject == common.subject {
			return skip("no other " + name + " can be called")
		}
		return t.disagree(d)
	}}
}

func otherCount(_ *trial, d *disagreement) bool { d.odd.count--; return true }
func noCount(_ *trial, d *disagreement) bool    { d.odd.count = 0; return true }
func farLarger(_ *trial, d *disagreement) bool  { d.odd.count = 300_000; return true }
func otherType(_ *trial, d *disagreement) bool  { d.odd.kind = half; return true }
func anotherOp(_ *trial, d *disagreement) bool  { d.odd.kind = otherOp; return d.odd.id.Reduces() }

func unprepared(t *trial, d *disagreement) bool { d.unprepared = true; return otherType(t, d) }

func otherMemory(_ *trial, d *disagreement) bool { d.common.layout = symmetricApart; return true }

// Calls that are laid out together lie at different offsets of one buffer.
func otherView(_ *trial, d *disagreement) bool {
	d.common.layout, d.odd.layout = symmetricApart, symmetricApart
	return true
}

func otherRoot(t *trial, d *disagreement) bool {
	d.odd.root = (d.odd.root + 1) % t.Size()
	return d.odd.id.Rooted()
}

func otherAlgorithm(t *trial, d *disagreement) bool {
	// The automatic choice may pick the very one that the odd rank names.
	return t.subject.algorithm != nil && t.swap(d, func(s subject) bool { return s.id != t.subject.id })
}

func otherCollective(t *trial, d *disagreement) bool {
	return t.swap(d, func(s subject) bool { return s.id == t.subject.id })
}

// swap gives the odd call to another algorithm.
func (t *trial) swap(d *disagreement, unfit func(subject) bool) bool {
	others := slices.DeleteFunc(t.others(), unfit)
	if len(others) > 0 {
		d.odd.subject = others[(t.subject.turn+t.Size())%len(others)]
	}
	return len(others) > 0
}

func (t *trial) disagree(d *disagreement) error {
	warmUp := t.call(usual, 1000, ordinaryApart) // leaves flags and packets behind that look right
	calls := []*call{warmUp, d.common, d.odd}
	prepared := calls
	if d.unprepared {
		prepared = calls[:2]
	}
	if err := t.prepare(prepared...); err != nil {
		return err
	}
	oddRank, mine := int(t.seed>>32)%t.Size(), d.common
	if t.Rank() == oddRank {
		mine = d.odd
	}
	return t.with(calls, func() error {
		if err := t.queue(warmUp, warmUp); err != nil {
			return err
		}
		if err := t.finish(warmUp); err != nil {
			return err
		}
		if err := t.barrier(); err != nil && !errors.Is(err, goccl.ErrMismatch) {
			return err
		}
		start := time.Now()
		err := t.queue(mine)
		if err == nil {
			err = t.Sync(t.ctx)
		}
		failure, _ := errors.AsType[*goccl.Error](err)
		if took := time.Since(start); !errors.Is(err, goccl.ErrMismatch) || !slices.Contains(failure.Peers, oddRank) || took > mismatchLimit {
			return fmt.Errorf("rank %d called %v and the rest %v: %w", oddRank, d.odd, d.common,
				unwanted(err, "a mismatch that names it within %v, and it has been %v", mismatchLimit, took))
		}
		return t.staysFailed(mine, failure)
	})
}
