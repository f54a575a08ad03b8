// Command allgather is a collective of one's own, on memory channels and then on port channels.
// docs/tutorial.md walks through it.
//
//	go run ./examples/allgather
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"

	"github.com/goccl/goccl"
)

const ranks, share, rounds = 4, 100_000, 3

func main() {
	ctx := context.Background()
	for _, kind := range []string{"memory", "port"} {
		if err := goccl.Run(ctx, goccl.Config{Size: ranks}, func(c *goccl.Comm) error { return check(ctx, c, kind == "port") }); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s channels: %d ranks gathered %d elements each, %d times\n", kind, ranks, share, rounds)
	}
}

func check(ctx context.Context, c *goccl.Comm, ports bool) error {
	buffer, err := goccl.Alloc[int32](c, ranks*share)
	if err != nil {
		return err
	}
	gather, err := newGatherer(ctx, c, buffer, ports)
	if err != nil {
		return err
	}
	first, end := c.Rank()*share, (c.Rank()+1)*share
	want, got := make([]int32, ranks*share), make([]int32, ranks*share)
	for round := range rounds {
		for i := range want {
			want[i] = int32(1 + round*len(want) + i)
		}
		if err := cmp.Or(buffer.Slice(first, end).CopyFrom(want[first:end]), gather.queue(), buffer.CopyTo(got)); err != nil {
			return err
		}
		for i := range got {
			if got[i] != want[i] {
				return fmt.Errorf("rank %d, round %d: element %d is %d, want %d", c.Rank(), round, i, got[i], want[i])
			}
		}
	}
	return nil
}
