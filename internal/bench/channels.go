package bench

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/jit"
)

//go:embed channels.cu
var channelsText string

// medium is what a kernel's traffic goes over.
type medium int

const (
	overMemory medium = iota
	overPort
	overProxy // to a handler that only counts
)

const (
	packetPayload = 8
	// floodTriggers is how many triggers stand for one call, so that a sample wraps the FIFO many times.
	floodTriggers = 32
)

// exercise is one kind of traffic. Over a channel, it brings rank 0's input to rank 1's output.
type exercise struct {
	name, kernel string
	medium       medium
	echo         bool // each round waits for an answer, which brings the data back to rank 0's output
	packets      bool
}

var (
	pingPongs = []exercise{
		{name: "memory channel, put and signal", kernel: "memoryPingPong", echo: true},
		{name: "memory channel, packets", kernel: "packetPingPong", echo: true, packets: true},
		{name: "port channel", kernel: "portPingPong", medium: overPort, echo: true},
		{name: "proxy, trigger", kernel: "triggerRoundTrip", medium: overProxy, echo: true},
	}
	floods = []exercise{
		{name: "memory channel, put", kernel: "memoryPut"},
		{name: "memory channel, get", kernel: "memoryGet"},
		{name: "port channel", kernel: "portPut", medium: overPort},
		{name: "proxy, triggers", kernel: "triggerFlood", medium: overProxy},
	}
)

func channelsSource() jit.Source {
	kernels := namesOf(slices.Concat(pingPongs, floods), func(e exercise) string { return e.kernel })
	return jit.Source{Name: "channels.cu", Text: channelsText, Kernels: kernels}
}

// PingPong measures round trips between two ranks' kernels over each kind of channel, and from a
// kernel to its proxy.
func PingPong(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	return withPair(ctx, job, "pingpong", sizes, m, out, func(p *pair) error { return p.runAll(ctx, pingPongs, sizes) })
}

// Put measures the rate at which a kernel moves data over each kind of channel, the rate of its
// triggers, and what the communicator then costs when idle.
func Put(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	return withPair(ctx, job, "put", sizes, m, out, func(p *pair) error {
		if err := p.runAll(ctx, floods, sizes); err != nil {
			return err
		}
		mine, err := idleShare(ctx)
		if err != nil {
			return err
		}
		all, err := gather(ctx, p.comm, mine/float64(job.Local))
		if err == nil {
			p.out.figure(Figure{"idle communicator", 0, 100 * slices.Max(all), "% of a core"})
		}
		return err
	})
}

func withPair(ctx context.Context, job Job, name string, sizes []Size, m Method, out *Recorder, do func(*pair) error) error {
	if job.Config.Size != 2 {
		return fmt.Errorf("%s runs between 2 ranks, and this job has %d; use -g 2, or goccl launch -n 2", name, job.Config.Size)
	}
	if err := cmp.Or(m.check(), job.checkMemory(4*largest(sizes))); err != nil {
		return err
	}
	return measure(ctx, job, name, m, out, func(r *rank) error {
		p, err := newPair(ctx, r, largest(sizes))
		if err != nil {
			return err
		}
		r.out.table(figureTable)
		return do(p)
	})
}

// idleShare returns the part of a core that this process uses while it has nothing to do.
func idleShare(ctx context.Context) (float64, error) {
	var used [2]time.Duration
	var at [2]time.Time
	// The first pause lets pollers back off.
	for i, pause := range []time.Duration{200 * time.Millisecond, time.Second} {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		var clock unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock); err != nil {
			return 0, err
		}
		used[i], at[i] = time.Duration(clock.Nano()), time.Now()
	}
	return float64(used[1]-used[0]) / float64(at[1].Sub(at[0])), nil
}
