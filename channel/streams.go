package channel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/device"
)

const (
	// abortGrace is how long a cancelled Sync lets kernels wind down.
	abortGrace = 500 * time.Millisecond
	// keptStreams is how many streams are remembered before the idle ones are forgotten.
	keptStreams = 32
)

// streamSet holds the streams that calls were queued on.
type streamSet struct {
	captured atomic.Bool // some call has been, and so may be replayed on any stream

	mu    sync.Mutex
	last  device.Stream   // of the latest call that was not captured
	known []device.Stream // the group's own comes first; replaced, never changed
}

// Order makes what is queued on stream next follow the group's earlier calls, whichever streams
// they are on, and makes Sync wait for stream too. Graphs are not ordered: a call that a replay
// starts while another is running fails the group. Once the proxy runs, Order waits while about 500
// calls are queued.
func (g *Group) Order(stream device.Stream) error {
	if g.Proxy().Started() {
		if err := g.links.pacer.pace(g.dev, stream); err != nil {
			return fmt.Errorf("rank %d: %w", g.Rank(), err)
		}
	}
	s := &g.streams
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream == s.last && s.captured.Load() {
		return nil
	}
	if stream.Capturing() {
		s.captured.Store(true)
	} else if stream != s.last {
		if err := stream.Follow(context.Background(), s.last); err != nil {
			return fmt.Errorf("rank %d: %w", g.Rank(), err)
		}
		s.last = stream
	}
	if !slices.Contains(s.known, stream) {
		known := slices.Clone(s.known)
		if len(known) >= keptStreams {
			known = slices.DeleteFunc(known, func(old device.Stream) bool { return old != g.stream && idle(old) })
		}
		s.known = append(known, stream)
	}
	return nil
}

func idle(s device.Stream) bool {
	done, err := s.Idle()
	return done || err != nil
}

func (s *streamSet) all() []device.Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

func (s *streamSet) idle() bool {
	return !slices.ContainsFunc(s.all(), func(s device.Stream) bool { return !idle(s) })
}

func (s *streamSet) drain(ctx context.Context) error {
	for _, stream := range s.all() {
		if err := stream.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Sync waits for the work on the group's stream, and on those given to Order, and returns the
// group's failure. If ctx ends first, it aborts the group.
func (g *Group) Sync(ctx context.Context) error {
	if g.closed.Load() {
		return g.usable()
	}
	if g.tracer != nil {
		defer g.traceFailure()
	}
	if p := g.Proxy(); p != nil { // nil while opening
		p.Wake()
	}
	if err := g.streams.drain(ctx); err != nil {
		g.Abort(fmt.Errorf("waiting for queued work: %w", err))
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortGrace)
		defer cancel()
		_ = g.streams.drain(grace) // the caller's own kernels may run on
		return g.usable()
	}
	g.heap.sweep(&g.streams)
	return g.Err()
}
