// Command heap forms a job with no launcher, and sums ordinary tensors through the symmetric heap.
//
// Rank 0 makes an ID, starts the other processes and hands it to them on their standard input.
//
//	go run ./examples/heap
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/goccl/goccl"
)

const processes = 4

var sizes = []int{1, 1000, 1 << 20, 65537, 8}

func main() {
	rank := flag.Int("rank", 0, "this process's rank; rank 0 starts the others")
	flag.Parse()
	var err error
	if *rank == 0 {
		err = lead(context.Background())
	} else {
		err = follow(context.Background(), *rank)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func lead(ctx context.Context) error {
	// All ranks are on this machine, so nothing need listen on its network.
	if err := os.Setenv("GOCCL_SOCKET_IFNAME", "lo"); err != nil {
		return err
	}
	id, err := goccl.NewID()
	if err != nil {
		return err
	}
	text, err := id.MarshalText()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var others []*exec.Cmd
	for rank := 1; rank < processes && err == nil; rank++ {
		cmd := exec.Command(self, "-rank", strconv.Itoa(rank))
		cmd.Stdin, cmd.Stderr = bytes.NewReader(text), os.Stderr // an ID is a secret, and arguments are public
		if err = cmd.Start(); err == nil {
			others = append(others, cmd)
		}
	}
	if err == nil {
		err = work(ctx, 0, id)
	}
	for _, cmd := range others {
		err = errors.Join(err, cmd.Wait())
	}
	if err == nil {
		fmt.Printf("%d processes summed tensors of %v elements exactly\n", processes, sizes)
	}
	return err
}

func follow(ctx context.Context, rank int) error {
	var text []byte
	var id goccl.ID
	if _, err := fmt.Scan(&text); err != nil {
		return fmt.Errorf("reading the ID: %w; run with no arguments", err)
	}
	if err := id.UnmarshalText(text); err != nil {
		return err
	}
	return work(ctx, rank, id)
}

func work(ctx context.Context, rank int, id goccl.ID) (err error) {
	r, err := openReducer(ctx, goccl.Config{Rank: rank, Size: processes, ID: id, Timeout: 2 * time.Minute}, slices.Max(sizes))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, r.shutDown()) }()
	stream, err := r.comm.Device().NewStream()
	if err != nil {
		return err
	}
	tensors := make([]*goccl.Buffer[float32], len(sizes))
	for i, n := range sizes {
		if tensors[i], err = newTensor(r.comm, n); err != nil {
			return err
		}
	}
	for _, t := range tensors { // nothing waits between these
		if err := r.sum(stream, t.Ptr(), t.Len()); err != nil {
			return err
		}
	}
	for _, t := range tensors {
		got := make([]float32, t.Len())
		if err := t.CopyTo(got); err != nil {
			return err
		}
		for i := range got {
			if want := pattern(t.Len(), i) * processes * (processes + 1) / 2; got[i] != want {
				return fmt.Errorf("rank %d: element %d of %d is %g, want %g", rank, i, t.Len(), got[i], want)
			}
		}
	}
	return nil
}

func pattern(n, i int) float32 { return float32(1 + (n+i)%1021) }

// newTensor returns ordinary memory that holds the pattern, times one more than the rank.
func newTensor(c *goccl.Comm, n int) (*goccl.Buffer[float32], error) {
	ptr, err := c.Device().Alloc(4 * n)
	if err != nil {
		return nil, err
	}
	values := make([]float32, n)
	for i := range values {
		values[i] = pattern(n, i) * float32(c.Rank()+1)
	}
	tensor, err := goccl.Wrap[float32](c, ptr, n)
	if err != nil {
		return nil, err
	}
	return tensor, tensor.CopyFrom(values)
}
