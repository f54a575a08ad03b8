package channel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/fault"
)

// maxText limits each text that ranks send each other.
const maxText = 2048

// setUps lets one set-up run at a time.
type setUps struct {
	turn    sync.Mutex
	done    atomic.Uint64
	current atomic.Pointer[setUp]
}

// setUp is an outermost SetUp in progress. Those nested in it find it in their context.
type setUp struct {
	what, call string
	eager      bool // for a call that is not being captured
	cancel     context.CancelFunc
	gathering  atomic.Bool // its own work is done, and it waits for the other ranks to come
	depth      int         // 1, and one more in each nested set-up
	given      error       // a rank has given up, and so no more meetings are held
	givenDepth int         // in set-ups this deep or deeper
}

type setUpKey struct{ *Group }

// step is what a rank says at each meeting of a set-up.
type step struct {
	What string
	Call string `json:",omitempty"` // the call that needs the set-up, if one does
	excuse
	Leaving int `json:",omitempty"` // at a set-up's last meeting, its depth
}

// sharedError is a failure that every rank has been told of.
type sharedError struct{ error }

func (e sharedError) Unwrap() error { return e.error }

// SetUp runs do on every rank, once all have finished their queued work and have come with the
// same description, what. Kernels cannot then be waiting, so do may load, allocate and connect.
//
// An error from do on one rank is returned on all, and the group stays usable. Descriptions that
// differ fail it with a mismatch, and so does a call on one rank where another has a set-up.
// Set-ups nest: inside do, pass on its context.
func (g *Group) SetUp(ctx context.Context, what string, do func(context.Context) error) error {
	return g.setUp(ctx, &setUp{what: what}, do)
}

// SetUpFor is SetUp on behalf of a call that is about to be queued on stream.
func (g *Group) SetUpFor(ctx context.Context, stream device.Stream, call Signature, what string, do func(context.Context) error) error {
	if err := g.Order(stream); err != nil {
		return err
	}
	return g.setUp(ctx, &setUp{what: what, call: g.cfg.Describe(call), eager: !stream.Capturing()}, do)
}

func (g *Group) setUp(ctx context.Context, s *setUp, do func(context.Context) error) error {
	if outer, ok := ctx.Value(setUpKey{g}).(*setUp); ok {
		if err := g.meet(ctx, outer, step{What: s.what}, nil); err != nil {
			return err
		}
		return g.perform(ctx, outer, s.what, do)
	}
	g.setUps.turn.Lock()
	defer g.setUps.turn.Unlock()
	ctx, s.cancel = context.WithCancel(context.WithValue(ctx, setUpKey{g}, s))
	defer s.cancel()
	g.setUps.current.Store(s)
	defer g.setUps.current.Store(nil)
	go func() { // ends what does not watch the session, such as a build
		select {
		case <-g.session.Failed():
			s.cancel()
		case <-ctx.Done():
		}
	}()

	if err := g.Sync(ctx); err != nil {
		return err
	}
	s.gathering.Store(true)
	err := g.meet(ctx, s, step{What: s.what, Call: s.call}, nil)
	s.gathering.Store(false)
	// Counted at once: from here on, a call that stalls on a peer came after this set-up.
	g.setUps.done.Add(1)
	if errors.Is(err, fault.ErrTimeout) { // the session knows only that it was gathering
		return fmt.Errorf("rank %d %v, which needs every rank: %w", g.Rank(), step{What: s.what, Call: s.call}, err)
	}
	if err != nil {
		return err
	}
	return g.perform(ctx, s, s.what, do)
}

func (g *Group) perform(ctx context.Context, s *setUp, what string, do func(context.Context) error) error {
	s.depth++
	err := do(ctx)
	err = g.meet(ctx, s, step{What: "finish: " + what, Leaving: s.depth}, err)
	if s.depth--; s.depth < s.givenDepth {
		s.given, s.givenDepth = nil, 0
	}
	return err
}

// Agree is a meeting of all ranks inside a set-up. It returns an error on all if any passes one,
// so that they can undo or fall back together. what names the step, the same on every rank.
func (g *Group) Agree(ctx context.Context, what string, err error) error {
	s, ok := ctx.Value(setUpKey{g}).(*setUp)
	if !ok {
		return fmt.Errorf("rank %d: Agree was called outside a set-up; pass the context that SetUp gives", g.Rank())
	}
	return g.meet(ctx, s, step{What: what}, err)
}

// meet exchanges steps. A rank that fails skips to its last meeting, where the others, whichever
// meeting they are at, hear of it.
func (g *Group) meet(ctx context.Context, s *setUp, mine step, cause error) error {
	if s.given != nil {
		return s.given
	}
	mine.What, mine.Call = clip(mine.What), clip(mine.Call)
	if cause != nil {
		mine.excuse = excuseFor(cause)
	}
	steps, err := g.gather(ctx, mine)
	if err == nil {
		err = judge(g.Rank(), steps)
	}
	if err != nil {
		g.Abort(err)
		s.given = g.usable()
		return s.given
	}
	leaving := math.MaxInt
	for rank, other := range steps {
		if other.Leaving > 0 {
			leaving = min(leaving, other.Leaving)
		}
		if other.Failure != "" && err == nil {
			err = other.err(rank)
		}
	}
	if err == nil {
		return nil
	}
	if _, told := errors.AsType[sharedError](cause); told {
		err = cause
	} else if cause != nil {
		err = fmt.Errorf("rank %d: %s: %w", g.Rank(), s.what, cause)
	}
	if leaving <= s.depth {
		s.given, s.givenDepth = sharedError{err}, leaving
	}
	return sharedError{err}
}

func (g *Group) gather(ctx context.Context, mine step) ([]step, error) {
	message, _ := json.Marshal(mine) // strings and flags always can be
	parts, err := g.session.AllGather(ctx, message)
	if err != nil {
		return nil, err
	}
	return parseSteps(g.Rank(), parts)
}

func parseSteps(me int, parts [][]byte) ([]step, error) {
	steps := make([]step, len(parts))
	for rank, part := range parts {
		if json.Unmarshal(part, &steps[rank]) != nil {
			return nil, mismatch(me, me, "is in a set-up", rank, "called the session's AllGather")
		}
	}
	return steps, nil
}

// judge returns a mismatch if ranks that have not failed are at different steps.
func judge(me int, steps []step) error {
	first, caller := -1, -1
	for rank, s := range steps {
		if s.Failure != "" {
			continue
		}
		if first < 0 {
			first = rank
		}
		if caller < 0 && s.Call != "" {
			caller = rank
		}
		if s.What != steps[first].What {
			return mismatch(me, first, steps[first].String(), rank, s.String())
		}
		if s.Call != "" && s.Call != steps[caller].Call {
			return mismatch(me, caller, steps[caller].String(), rank, s.String())
		}
	}
	return nil
}

func (s step) String() string {
	if s.Call != "" {
		return "called " + s.Call
	}
	return "came to " + s.What
}

// err returns the failure as another rank reports it.
func (s step) err(rank int) error {
	return s.asError(fmt.Sprint("set-up failed on rank ", rank))
}

func mismatch(me, a int, aDid string, b int, bDid string) *fault.Error {
	return &fault.Error{Kind: fault.ErrMismatch, Rank: me, Peers: []int{a, b},
		Detail: fmt.Sprintf("rank %d %s, but rank %d %s; every rank must make the same calls in the same order", a, aDid, b, bDid)}
}

// interrupt ends a set-up in progress, and keeps out new ones until resume is called.
func (s *setUps) interrupt() (resume func()) {
	if current := s.current.Load(); current != nil {
		current.cancel()
	}
	s.turn.Lock()
	return s.turn.Unlock
}
