package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
)

// Method says how calls are timed.
type Method struct {
	Iters   int  `json:"-"`       // calls in one sample
	Warmup  int  `json:"warmup"`  // untimed calls before the samples
	Samples int  `json:"samples"` // the result is their median
	Graph   bool `json:"graph"`   // a sample is one replay of a graph of the calls
	// Blocking waits for each call before the next, and times by the caller's clock.
	Blocking bool `json:"blocking,omitempty"`
}

func (m Method) String() string {
	switch {
	case m.Graph:
		return "graph replay"
	case m.Blocking:
		return "blocking calls"
	}
	return "eager calls"
}

// timer times work on a communicator's stream.
type timer struct {
	Method
	comm       *goccl.Comm
	start, end device.Event
}

// newTimer leaves its events to the communicator's Close.
func newTimer(c *goccl.Comm, m Method) (t *timer, err error) {
	t = &timer{Method: m, comm: c}
	if t.start, err = c.Device().NewEvent(); err == nil {
		t.end, err = c.Device().NewEvent()
	}
	return t, err
}

func repeat(n int, queue func() error) func() error {
	return func() error {
		for range n {
			if err := queue(); err != nil {
				return err
			}
		}
		return nil
	}
}

// inSequence returns a function that takes the steps up to the first that fails.
func inSequence(steps ...func() error) func() error {
	return func() error {
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}
}

// microseconds returns the time of one call: the median over the samples of the slowest rank's.
func (t *timer) microseconds(ctx context.Context, calls int, queue func() error) (_ float64, err error) {
	sample := t.sample
	if t.Blocking {
		sample, queue = t.sampleByClock, t.thenSync(ctx, queue)
	}
	if err := repeat(t.Warmup, queue)(); err != nil {
		return 0, err
	}
	lineUp, timed := queue, repeat(calls, queue)
	if t.Graph {
		// A GPU may not build or destroy a graph while a kernel waits for a peer.
		if err := barrier(ctx, t.comm); err != nil {
			return 0, err
		}
		stream := t.comm.Stream()
		graph, captureErr := stream.Capture(timed)
		if captureErr != nil {
			return 0, captureErr
		}
		defer func() { err = errors.Join(err, graph.Close()) }()
		timed = func() error { return stream.Replay(graph) }
		lineUp = timed
	}
	samples := make([]time.Duration, t.Samples)
	for i := range samples {
		if samples[i], err = sample(ctx, lineUp, timed); err != nil {
			return 0, err
		}
	}
	all, err := gather(ctx, t.comm, samples)
	return micros(median(slowest(all))) / float64(calls), err
}

// sample runs lineUp first, so that ranks leave it together and their skew is not timed.
func (t *timer) sample(ctx context.Context, lineUp, timed func() error) (time.Duration, error) {
	stream := t.comm.Stream()
	err := inSequence(
		func() error { return barrier(ctx, t.comm) },
		lineUp,
		func() error { return stream.Record(t.start) },
		timed,
		func() error { return stream.Record(t.end) },
		func() error { return t.comm.Sync(ctx) },
	)()
	if err != nil {
		return 0, err
	}
	return t.end.Since(t.start)
}

// thenSync turns a call into one that returns when it is done.
func (t *timer) thenSync(ctx context.Context, queue func() error) func() error {
	return func() error {
		if err := queue(); err != nil {
			return err
		}
		return t.comm.Sync(ctx)
	}
}

// sampleByClock is sample, for work that is done when it returns.
func (t *timer) sampleByClock(ctx context.Context, lineUp, timed func() error) (time.Duration, error) {
	if err := barrier(ctx, t.comm); err != nil {
		return 0, err
	}
	if err := lineUp(); err != nil {
		return 0, err
	}
	start := time.Now()
	err := timed()
	return time.Since(start), err
}

// slowest returns each sample's longest time over the ranks.
func slowest(ranks [][]time.Duration) []time.Duration {
	var longest []time.Duration
	for _, samples := range ranks {
		for i, d := range samples {
			if i == len(longest) {
				longest = append(longest, d)
			}
			longest[i] = max(longest[i], d)
		}
	}
	return longest
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	times = slices.Sorted(slices.Values(times))
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
