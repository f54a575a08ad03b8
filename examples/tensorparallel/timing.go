package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/goccl/goccl"
)

const runs = 5

// slowestTime returns the device's time for what queue queues: the slowest rank's, and the median
// of several runs.
func slowestTime(ctx context.Context, c *goccl.Comm, queue func() error) (time.Duration, error) {
	times := make([]time.Duration, runs)
	for i := range times {
		mine, err := timeOnce(ctx, c, queue)
		if err != nil {
			return 0, err
		}
		all, err := c.Group().Session().AllGather(ctx, binary.BigEndian.AppendUint64(nil, uint64(mine)))
		if err != nil {
			return 0, err
		}
		for _, took := range all {
			times[i] = max(times[i], time.Duration(binary.BigEndian.Uint64(took)))
		}
	}
	slices.Sort(times)
	return times[runs/2], nil
}

func timeOnce(ctx context.Context, c *goccl.Comm, queue func() error) (time.Duration, error) {
	start, err := c.Device().NewEvent()
	if err != nil {
		return 0, err
	}
	defer start.Close()
	end, err := c.Device().NewEvent()
	if err != nil {
		return 0, err
	}
	defer end.Close()
	// The first run lines the ranks up, so that their skew is not timed.
	stream := c.Stream()
	if err := cmp.Or(queue(), stream.Record(start), queue(), stream.Record(end), c.Sync(ctx)); err != nil {
		return 0, err
	}
	return end.Since(start)
}
