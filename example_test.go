package goccl_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/goccl/goccl"
)

// Four ranks in one process add up their vectors. Leave Device out to use GPUs where there are any.
func Example() {
	err := goccl.Run(context.Background(), goccl.Config{Size: 4, Device: "host"}, func(c *goccl.Comm) error {
		values := []float32{1, float32(c.Rank())}
		buffer, err := goccl.Alloc[float32](c, len(values))
		if err != nil {
			return err
		}
		if err := buffer.CopyFrom(values); err != nil {
			return err
		}
		if err := goccl.AllReduce(c, buffer, buffer, goccl.Sum); err != nil {
			return err
		}
		if err := buffer.CopyTo(values); err != nil { // waits for the call
			return err
		}
		if c.Rank() == 0 {
			fmt.Println(values)
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [4 6]
}

// Under goccl launch, torchrun, mpirun or srun, each process is a rank. With no launcher, this
// program is a job of one.
func ExampleInit() {
	cfg, err := goccl.ConfigFromEnv()
	if errors.Is(err, goccl.ErrNoLauncher) {
		cfg = goccl.Config{Size: 1, Device: "host"}
	} else if err != nil {
		log.Fatal(err)
	}
	c, err := goccl.Init(context.Background(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println("rank", c.Rank(), "of", c.Size())
	// Output: rank 0 of 1
}

// Each rank passes a number to the next. One Exchange holds both transfers, so neither waits for
// the other.
func ExampleExchange() {
	numbers := []int32{10, 20, 30}
	received := make([]int32, len(numbers))
	err := goccl.Run(context.Background(), goccl.Config{Size: 3, Device: "host"}, func(c *goccl.Comm) error {
		rank := c.Rank()
		src, srcErr := goccl.WrapSlice(c, numbers[rank:rank+1])
		dst, dstErr := goccl.WrapSlice(c, received[rank:rank+1])
		if err := errors.Join(srcErr, dstErr); err != nil {
			return err
		}
		return goccl.Exchange(c, []goccl.Transfer{goccl.SendTo(src, (rank+1)%3), goccl.RecvFrom(dst, (rank+2)%3)})
	})
	fmt.Println(received, err)
	// Output: [30 10 20] <nil>
}

// Ranks that disagree on a call get an error that names them.
func ExampleError() {
	err := goccl.Run(context.Background(), goccl.Config{Size: 2, Device: "host"}, func(c *goccl.Comm) error {
		buffer, err := goccl.Alloc[float32](c, 8)
		if err != nil {
			return err
		}
		part := buffer.Slice(0, 4+c.Rank())
		return goccl.AllReduce(c, part, part, goccl.Sum)
	})
	if failure, ok := errors.AsType[*goccl.Error](err); ok {
		fmt.Println(errors.Is(err, goccl.ErrMismatch), slices.Sorted(slices.Values(failure.Peers)))
	}
	// Output: true [0 1]
}

func ExampleComm_Stats() {
	err := goccl.Run(context.Background(), goccl.Config{Size: 2, Device: "host"}, func(c *goccl.Comm) error {
		buffer, err := goccl.Alloc[float32](c, 256)
		for i := 0; i < 3 && err == nil; i++ {
			err = goccl.AllReduce(c, buffer, buffer, goccl.Sum, goccl.WithAlgorithm("packet"))
		}
		if c.Rank() == 0 {
			fmt.Printf("%+v\n", c.Stats().Algorithms)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [{Collective:AllReduce Algorithm:packet Calls:3 Bytes:3072}]
}
