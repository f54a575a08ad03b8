package test

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
)

// twoUsers returns two streams, and two pairs of buffers that hold one input. Calls on either
// agree with calls on the other, so ranks may take them in any order.
func twoUsers(c *goccl.Comm) (streams [2]device.Stream, pairs [2]*sums, err error) {
	for i := range streams {
		if streams[i], err = c.Device().NewStream(); err != nil {
			break
		}
		if pairs[i], err = newSums(c, 3000, false); err != nil {
			break
		}
	}
	return streams, pairs, err
}

var twoGoroutines = newCommRole("two goroutines", func(_ context.Context, c *goccl.Comm, _ none) error {
	streams, pairs, err := twoUsers(c)
	if err != nil {
		return err
	}
	return eachAlgorithm(c, func(with goccl.Option) error {
		if err := steps(pairs[0].fill, pairs[1].fill); err != nil {
			return err
		}
		var users errgroup.Group
		for i, s := range pairs {
			users.Go(func() error {
				for call := range 60 {
					if err := goccl.AllReduce(c, s.dst, s.src, goccl.Sum, with, goccl.WithStream(streams[i])); err != nil {
						return err
					}
					if call%10 == 0 {
						time.Sleep(time.Duration(c.Rank()+i) * 100 * time.Microsecond)
					}
				}
				return nil
			})
		}
		return steps(users.Wait, pairs[0].verify, pairs[1].verify)
	})
})

// chain's calls each take the output of the one before, on another stream.
var chain = newCommRole("chain", func(_ context.Context, c *goccl.Comm, _ none) error {
	streams, pairs, err := twoUsers(c)
	if err != nil {
		return err
	}
	a, b := pairs[0], pairs[1]
	return eachAlgorithm(c, func(with goccl.Option) error {
		if err := steps(a.fill, b.fill, func() error { return goccl.Prepare[float32](c, goccl.Max) }); err != nil {
			return err
		}
		time.Sleep(time.Duration(c.Rank()) * 5 * time.Millisecond)
		return steps(
			func() error { return a.queue(with, goccl.WithStream(streams[0])) },
			func() error { return goccl.AllReduce(c, b.src, a.dst, goccl.Max, goccl.WithStream(streams[1])) },
			func() error { return goccl.AllReduce(c, b.dst, b.src, goccl.Max) },
			b.verify)
	})
})

// twoGraphs replays a graph on each of two streams with nothing to order them. Rank 0's first is
// still waiting for a peer when its second starts.
var twoGraphs = newCommRole("two graphs", func(ctx context.Context, c *goccl.Comm, _ none) error {
	streams, pairs, err := twoUsers(c)
	if err = errors.Join(err, goccl.Prepare[float32](c, goccl.Sum)); err != nil {
		return err
	}
	var graphs [2]device.Graph
	for i, s := range pairs {
		if graphs[i], err = streams[i].Capture(func() error { return s.queue(goccl.WithStream(streams[i])) }); err != nil {
			return err
		}
	}
	if err := barrier(ctx, c); c.Rank() != 0 {
		return failsWith(awaitFailure(ctx, c), goccl.ErrAborted, "while another", "order graph replays")
	} else if err != nil {
		return err
	}
	if err := errors.Join(streams[0].Replay(graphs[0]), streams[1].Replay(graphs[1])); err != nil {
		return err
	}
	return failsWith(c.Sync(ctx), goccl.ErrAborted, "while another", "order graph replays")
})

// One communicator used from two places at once is serialised or refused, and never corrupt.
func testTwoUsers(t *testing.T, dev string) {
	j := job{Ranks: 3, Device: dev, Timeout: 10 * time.Second}
	t.Run("goroutines", func(t *testing.T) { twoGoroutines.asGoroutines(t, j, none{}) })
	t.Run("streams", func(t *testing.T) { chain.asGoroutines(t, j, none{}) })
	t.Run("graphs", func(t *testing.T) { twoGraphs.asGoroutines(t, j, none{}) })
}
