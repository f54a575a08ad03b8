package bootstrap

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/base/settings"
)

var errClosed = fmt.Errorf("bootstrap: the session is closed: %w", net.ErrClosed)

// Session is one rank's membership of a job. Its methods may be called from any goroutine.
//
// A session fails once, on all ranks: when a rank aborts or dies, or a Barrier or AllGather is
// cancelled, times out or is mismatched. A rank that closes fails only the calls that wait for it.
// If the hub's process exits after closing its own ranks, only the calls that need the hub fail;
// from then on the remaining ranks no longer hear of each other's failures.
type Session struct {
	rank, size     int
	timeout        time.Duration
	warnAfter      time.Duration
	logger         *slog.Logger
	secret         []byte
	ip             netip.Addr
	link           *link         // nil in a job of one rank
	hub            *hub          // if it is in this process
	collectiveLock chan struct{} // held during a collective
	failed         chan struct{}
	readDone       chan struct{}
	unwatch        func() // ends the watch on the launcher; nil until joined
	closeOnce      sync.Once

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced when any field below changes
	welcome  *welcome
	hosts    []int // the ranks in the hub's process
	answered bool  // the open collective has its result, in parts
	parts    [][]byte
	missing  []int             // the hub's answer to kindWho
	inbox    map[int][]message // by tag, in order of arrival
	left     []bool            // by rank
	anyLeft  bool
	hubGone  bool
	err      *fault.Error
	closed   bool
}

func newSession(cfg Config) *Session {
	return &Session{
		rank:           cfg.Rank,
		size:           cfg.Size,
		timeout:        cfg.Timeout,
		logger:         cfg.Logger,
		collectiveLock: make(chan struct{}, 1),
		failed:         make(chan struct{}),
		readDone:       make(chan struct{}),
		changed:        make(chan struct{}),
		inbox:          map[int][]message{},
		left:           make([]bool, cfg.Size),
	}
}

// Rank returns this rank's number.
func (s *Session) Rank() int { return s.rank }

// Size returns the number of ranks in the job.
func (s *Session) Size() int { return s.size }

// Secret returns a key that the members of this job share, for its other listeners.
func (s *Session) Secret() []byte { return bytes.Clone(s.secret) }

// LocalIP returns the address on which this rank should open further listeners: loopback if the
// whole job is on loopback, else that of the interface chosen as for [NewID] if a variable chooses
// one, else the address that reaches the hub.
func (s *Session) LocalIP() net.IP { return s.ip.AsSlice() }

// Left reports whether peer is known to have closed its session in good order.
func (s *Session) Left(peer int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return peer >= 0 && peer < s.size && s.left[peer]
}

// Relayed reports whether the hub is still there to tell this rank of the others' deaths and goodbyes.
func (s *Session) Relayed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.hubGone
}

// Failed returns a channel that is closed when the session fails. Close does not close it.
func (s *Session) Failed() <-chan struct{} { return s.failed }

// Err returns the session's first failure, a [*fault.Error], or nil.
func (s *Session) Err() error {
	if !isClosed(s.failed) {
		return nil
	}
	return s.err // never written again
}

// Abort fails the session on every rank with the [*fault.Error] inside err, or else as an abort by
// this rank, unless it has already failed or is closed. It never blocks. Call Close before exiting,
// so that the others get the reason.
func (s *Session) Abort(err error) {
	e := faultOf(s.rank, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abort(e)
}

func (s *Session) abort(e *fault.Error) {
	if s.fail(e) && s.link != nil {
		s.link.send(encodeFault(e))
	}
}

// fail records e on this rank, and reports whether it was the first failure.
func (s *Session) fail(e *fault.Error) bool {
	if s.ended() != nil {
		return false
	}
	s.err = e
	close(s.failed)
	s.notify()
	return true
}

// ended returns the error of every call on a failed or closed session.
func (s *Session) ended() error {
	switch {
	case s.err != nil:
		return s.err
	case s.closed:
		return errClosed
	}
	return nil
}

func (s *Session) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// Close leaves the job. Calls in progress, and later ones, return an error that matches
// [net.ErrClosed], unless the session had failed. Closing again does nothing; the result is nil.
//
// Close waits for no rank to call anything. It returns once what this rank has sent, and what a hub
// in this process has to relay, has reached the receiving machine, so the process may then exit.
// If a stopped receiver's socket is full, it gives up after 2 s and sends on in the background.
func (s *Session) Close() error {
	s.closeOnce.Do(func() {
		if s.unwatch != nil {
			s.unwatch()
		}
		s.mu.Lock()
		s.closed, s.left[s.rank], s.inbox = true, true, nil
		s.notify()
		s.mu.Unlock()
		if s.link == nil {
			return
		}
		s.link.send(frame(kindGoodbye))
		switch {
		case s.hub != nil:
			<-s.readDone // the hub hangs up once it has handled the goodbye
			s.hub.flush()
		case awaitAll(s.link.delivered()):
			s.link.close()
			<-s.readDone
		default:
			time.AfterFunc(min(s.timeout, settings.DefaultTimeout), s.link.close)
		}
	})
	return nil
}

func (s *Session) readLoop() {
	defer close(s.readDone)
	err := s.link.readLoop(s.handle)
	s.link.close()

	s.mu.Lock()
	defer s.mu.Unlock()
	lost := slices.DeleteFunc(slices.Clone(s.hosts), func(rank int) bool { return s.left[rank] })
	if s.welcome == nil || len(lost) > 0 || errors.Is(err, errMalformed) {
		s.fail(failure(fault.ErrPeerLost, s.rank, lost,
			"%s went away without closing (%v): it or its machine died; see its output", nameHub(lost), err))
	}
	s.hubGone = true
	s.notify()
}

// handle acts on one frame from the hub.
func (s *Session) handle(k kind, body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.notify()
	switch {
	case k == kindLeft:
		ranks, err := decodeRanks(body, s.size)
		if err != nil {
			return err
		}
		for _, rank := range ranks {
			s.left[rank], s.anyLeft = true, true
		}
	case s.ended() != nil:
	case k == kindRefusal:
		s.fail(faultOf(s.rank, refusal(body)))
	case k == kindFault:
		e, err := decodeFault(body)
		if err != nil {
			return err
		}
		s.fail(e)
	case k == kindWelcome && s.welcome == nil:
		w, err := decodeWelcome(body, s.size)
		if err != nil {
			return err
		}
		s.welcome, s.hosts, s.answered = &w, w.hosts, true
	case k == kindResult && s.welcome != nil:
		parts, err := decodeResult(body, s.size)
		if err != nil {
			return err
		}
		s.parts, s.answered = parts, true
	case k == kindMissing:
		ranks, err := decodeRanks(body, s.size)
		if err != nil {
			return err
		}
		s.missing = ranks
	case k == kindData:
		m, err := decodeMessage(body, s.size)
		if err != nil {
			return err
		}
		s.inbox[m.tag] = append(s.inbox[m.tag], m)
	default:
		return errMalformed
	}
	return nil
}
