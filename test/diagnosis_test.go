package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

// blames returns an error unless got names exactly these ranks as its peers.
func blames(got error, ranks ...int) error {
	var peers []int
	if failure, ok := errors.AsType[*goccl.Error](got); ok {
		peers = failure.Peers
	}
	if !slices.Equal(peers, ranks) {
		return errors.Join(fmt.Errorf("want an error whose Peers are %v, not %v", ranks, peers), got)
	}
	return nil
}

// warm builds what a job will need, so that its short Timeout need not cover a compilation.
func warm(t *testing.T, j job) {
	t.Helper()
	j.Timeout = 0
	prepared.asGoroutines(t, j, none{})
}

var prepared = newCommRole("prepared", func(_ context.Context, c *goccl.Comm, _ none) error {
	return eachAlgorithm(c, func(goccl.Option) error { return nil })
})

// In absent, ranks 1 and 3 make the first call but not the second.
var absent = newCommRole("absent", func(ctx context.Context, c *goccl.Comm, _ none) error {
	s, err := newSums(c, 1000, false)
	if err != nil {
		return err
	}
	if err := s.round(); err != nil {
		return err
	}
	if c.Rank()%2 == 1 {
		err = awaitFailure(ctx, c)
	} else if err = goccl.AllReduce(c, s.dst.Slice(0, 999), s.src.Slice(0, 999), goccl.Sum); err == nil {
		err = c.Sync(ctx)
	}
	return errors.Join(blames(err, 1, 3), failsWith(err, goccl.ErrTimeout, "call 1, AllReduce(999 × float32, Sum", "waited 1s for",
		"rank 1 last started call 0, AllReduce(1000 × float32, Sum", "rank 3 last started call 0", "raise Timeout"))
})

var absentFromSetUp = newCommRole("absent from set-up", func(ctx context.Context, c *goccl.Comm, _ none) error {
	s, err := newSums(c, 1000, false)
	if err != nil {
		return err
	}
	if c.Rank() == 1 {
		return blames(awaitFailure(ctx, c), 1)
	}
	err = s.queue() // the first call prepares itself
	return errors.Join(blames(err, 1), failsWith(err, goccl.ErrTimeout, "called AllReduce(1000 × float32, Sum", "for rank 1"))
})

// slow's last rank is later than any watcher's interval, but not than the Timeout.
var slow = newCommRole("slow", func(_ context.Context, c *goccl.Comm, _ none) error {
	s, err := newSums(c, 1000, true)
	if err != nil {
		return err
	}
	lag := func(rank int, by time.Duration) func() error {
		return func() error {
			if c.Rank() == rank {
				time.Sleep(by)
			}
			return nil
		}
	}
	call := func() error { return s.queue() }
	// The ranks that go ahead reach a set-up with the call still waiting.
	return steps(call, lag(c.Size()-1, 2100*time.Millisecond), call, lag(0, 200*time.Millisecond), func() error { return sumOnce(c) }, s.verify)
})

var closesEarly = newCommRole("closes early", func(ctx context.Context, c *goccl.Comm, arg leaver) error {
	s, err := newSums(c, 1000, true)
	if err != nil {
		return err
	}
	if err = s.round(); c.Rank() == arg.Rank {
		return err
	}
	start := time.Now()
	if err == nil { // or else a faster rank has already found the leaver gone
		err = waits[arg.Wait](ctx, s)
	}
	return errors.Join(blames(err, arg.Rank), failsWith(err, goccl.ErrPeerLost, fmt.Sprintf("rank %d", arg.Rank)), within(start, 2*time.Second, "noticing"))
})

type leaver struct {
	Rank int
	Wait string
}

func testLateRanks(t *testing.T, dev string) {
	short := job{Ranks: 5, Device: dev, Timeout: time.Second}
	warm(t, short)
	sideBySide(t, dev, map[string]func(*testing.T){
		"absent":             func(t *testing.T) { absent.asGoroutines(t, short, none{}) },
		"absent from set-up": func(t *testing.T) { absentFromSetUp.asGoroutines(t, short, none{}) },
		"slow":               func(t *testing.T) { slow.asGoroutines(t, job{Ranks: 3, Device: dev}, none{}) },
		"rank 0 closes":      func(t *testing.T) { closesEarly.asProcesses(t, job{Ranks: 3, Device: dev}, leaver{0, "Sync"}) },
		"rank 2 closes":      func(t *testing.T) { closesEarly.asGoroutines(t, job{Ranks: 3, Device: dev}, leaver{2, "Sync"}) },
		"closes before set-up": func(t *testing.T) {
			closesEarly.asGoroutines(t, job{Ranks: 3, Device: dev}, leaver{1, "Alloc"})
		},
	})
}

// disagreements say what rank 1 does while the others sum 1000 floats, and what the error shows.
var disagreements = map[string]struct {
	odd   func(s *sums) error
	shows []string
}{
	"count": {
		func(s *sums) error { return goccl.AllReduce(s.c, s.dst.Slice(0, 999), s.src.Slice(0, 999), goccl.Sum) },
		[]string{"rank 1 called AllReduce(999 × float32, Sum", "called AllReduce(1000 × float32, Sum", "as call 1"},
	},
	"op": {
		func(s *sums) error { return goccl.AllReduce(s.c, s.dst, s.src, goccl.Max) },
		[]string{"rank 1 called AllReduce(1000 × float32, Max", "called AllReduce(1000 × float32, Sum"},
	},
	"type": {
		func(s *sums) error {
			b, err := goccl.Wrap[int32](s.c, s.dst.Ptr(), 1000)
			return errors.Join(err, goccl.AllReduce(s.c, b, b, goccl.Sum))
		},
		[]string{"rank 1 called AllReduce(1000 × int32, Sum", "called AllReduce(1000 × float32, Sum"},
	},
	"view": {
		func(s *sums) error { return goccl.AllReduce(s.c, s.src, s.dst, goccl.Sum) },
		[]string{"dst at byte 4000 of symmetric buffer 1", "dst at byte 0 of symmetric buffer 1"},
	},
	"tuning": {
		func(s *sums) error { return s.queue(goccl.WithTuning(algorithms.Tuning{Blocks: 3})) },
		[]string{"blocks=3"},
	},
	"set-up": {
		func(s *sums) error { return waits["Alloc"](context.Background(), s) },
		[]string{"rank 1 came to allocate 4 bytes", "called AllReduce(1000 × float32, Sum"},
	},
	"set-up after a refusal": {
		func(s *sums) error {
			if s.queue(goccl.WithTuning(algorithms.Tuning{Blocks: 1000})) == nil {
				return errors.New("an impossible shape was accepted")
			}
			return waits["Alloc"](context.Background(), s)
		},
		[]string{"rank 1 came to allocate 4 bytes", "called AllReduce(1000 × float32, Sum"},
	},
}

var disagree = newCommRole("disagree", func(ctx context.Context, c *goccl.Comm, name string) error {
	s, err := newSums(c, 1000, true)
	if err != nil {
		return err
	}
	if err := steps(func() error { return goccl.Prepare[float32](c, goccl.Sum) }, func() error { return s.round() }); err != nil {
		return err
	}
	_ = barrier(ctx, c) // a failure is seen below
	start := time.Now()
	if c.Rank() == 1 {
		err = disagreements[name].odd(s)
	} else {
		err = s.queue()
	}
	if err == nil {
		err = c.Sync(ctx)
	}
	return errors.Join(failsWith(err, goccl.ErrMismatch, disagreements[name].shows...), within(start, 2*time.Second, "noticing"))
})

func testMismatchTexts(t *testing.T, dev string) {
	for name := range disagreements {
		t.Run(name, func(t *testing.T) {
			disagree.asGoroutines(t, job{Ranks: 3, Device: dev, Timeout: 5 * time.Second}, name)
		})
	}
}
