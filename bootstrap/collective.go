package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/base/prose"
	"github.com/goccl/goccl/internal/base/settings"
)

// hubAnswerWait is how long a rank that has timed out gives the hub to say who is missing.
const hubAnswerWait = time.Second

// errExpired is what wait returns when its deadline passes.
var errExpired = errors.New("expired")

// Barrier returns when every rank has called it. If it is cancelled or times out, the session
// fails on all ranks. Concurrent calls of Barrier and AllGather take turns.
func (s *Session) Barrier(ctx context.Context) error {
	_, err := s.collective(ctx, entry{call: callBarrier})
	return err
}

// AllGather returns what every rank gave, by rank. The lengths may differ. It fails as Barrier does.
func (s *Session) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	return s.collective(ctx, entry{callAllGather, mine})
}

func (s *Session) collective(ctx context.Context, e entry) ([][]byte, error) {
	select {
	case s.collectiveLock <- struct{}{}:
		defer func() { <-s.collectiveLock }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		s.Abort(cancelled(ctx, s.rank, e.call))
	} else if len(e.data) > maxPayload {
		s.Abort(tooLarge("AllGather", len(e.data)))
	}
	s.mu.Lock()
	err := s.obstacle(e.call)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if s.link == nil {
		return [][]byte{bytes.Clone(e.data)}, nil
	}
	s.link.send(e.encode())
	return s.await(ctx, e.call, time.Now().Add(s.timeout))
}

// obstacle returns the reason, if there is one, why no collective can complete any more.
func (s *Session) obstacle(c call) error {
	if err := s.ended(); err != nil {
		return err
	}
	if s.anyLeft {
		var gone []int
		for rank, left := range s.left {
			if left {
				gone = append(gone, rank)
			}
		}
		return s.peersLeft(c.String(), gone)
	}
	if s.hubGone {
		return s.hubLeft(c.String())
	}
	return nil
}

// await waits for the hub's answer to a call that this rank has entered.
func (s *Session) await(ctx context.Context, c call, deadline time.Time) (parts [][]byte, err error) {
	answered := func() (bool, error) {
		if !s.answered {
			return false, s.obstacle(c)
		}
		parts, s.parts, s.answered = s.parts, nil, false
		return true, nil
	}
	err = s.waitAloud(ctx, c, deadline, answered)
	if errors.Is(err, errExpired) {
		s.link.send(encodeExpire(s.timeout))
		err = s.wait(ctx, time.After(hubAnswerWait), answered)
	}
	if _, settled := errors.AsType[*fault.Error](err); err == nil || settled {
		return parts, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, errExpired) {
		s.abort(failure(fault.ErrTimeout, s.rank, s.hosts,
			"%v waited %v, and %s, which relays it, does not answer; check whether it is stopped, or raise Timeout",
			c, s.timeout, nameHub(s.hosts)))
	} else if ctx.Err() != nil {
		s.abort(cancelled(ctx, s.rank, c))
	}
	return nil, s.ended()
}

// waitAloud waits for a collective's answer, and now and then logs whom it waits for.
func (s *Session) waitAloud(ctx context.Context, c call, deadline time.Time, answered func() (bool, error)) error {
	start := time.Now()
	for gap := s.warnAfter; gap+hubAnswerWait < time.Until(deadline); gap = settings.WarningGap(s.warnAfter, time.Since(start)) {
		if err := s.wait(ctx, time.After(gap), answered); !errors.Is(err, errExpired) {
			return err
		}
		s.link.send(frame(kindWho))
		var done bool
		var missing []int
		err := s.wait(ctx, time.After(hubAnswerWait), func() (_ bool, err error) {
			done, err = answered()
			missing, s.missing = s.missing, nil
			return done || missing != nil, err
		})
		whom := prose.Ranks(missing)
		if errors.Is(err, errExpired) {
			whom = s.silentHub()
		} else if done || err != nil {
			return err
		}
		s.logger.Warn("still waiting for "+whom, "rank", s.rank, "in", c.purpose(), "waited", time.Since(start).Round(s.warnAfter/10))
	}
	return s.wait(ctx, time.After(time.Until(deadline)), answered)
}

func (s *Session) silentHub() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return nameHub(s.hosts) + ", which relays for all and does not answer (is it stopped?)"
}

// wait calls ready, under the lock, until it is done or fails, or until ctx or expiry ends the wait.
func (s *Session) wait(ctx context.Context, expiry <-chan time.Time, ready func() (bool, error)) error {
	var giveUp error
	for {
		s.mu.Lock()
		done, err := ready()
		changed := s.changed
		s.mu.Unlock()
		if done || err != nil {
			return err
		}
		if giveUp != nil {
			return giveUp
		}
		select {
		case <-changed:
		case <-expiry:
			giveUp = errExpired
		case <-ctx.Done():
			giveUp = ctx.Err()
		}
	}
}

func cancelled(ctx context.Context, rank int, c call) *fault.Error {
	e := failure(fault.ErrAborted, rank, nil, "%v was cancelled: %v", c, context.Cause(ctx))
	e.Cause = errors.Join(ctx.Err(), context.Cause(ctx))
	return e
}

func tooLarge(what string, n int) error {
	return fmt.Errorf("bootstrap: %s of %d bytes is over the limit of %d MiB; split the data", what, n, maxPayload>>20)
}

func (s *Session) peersLeft(what string, peers []int) error {
	return failure(fault.ErrPeerLost, s.rank, peers,
		"%s needs %s, which closed and left; make the same calls on every rank before closing", what, prose.Ranks(peers))
}

func (s *Session) hubLeft(what string) error {
	return failure(fault.ErrPeerLost, s.rank, s.hosts,
		"%s needs %s to relay it, and that has exited; keep it running until all ranks are done", what, nameHub(s.hosts))
}
