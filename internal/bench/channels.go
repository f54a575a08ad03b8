package bench

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

//go:embed channels.cu
var channelsText string

// exercise is one kind of traffic.
type exercise struct {
	name, kernel string
	unit         int // of the sizes that it takes, other than 0; if 0, any size will do
}

var (
	pingPongs = []exercise{{"memory channel, put and signal", "memoryPingPong", 0}, {"memory channel, packets", "packetPingPong", 8}}
	floods    = []exercise{{"memory channel, put", "memoryPut", 0}, {"memory channel, get", "memoryGet", 0}}
)

func channelsSource(exercises []exercise) jit.Source {
	return jit.Source{Name: "channels.cu", Text: channelsText, Kernels: namesOf(exercises, func(e exercise) string { return e.kernel })}
}

// PingPong measures round trips between two ranks' kernels, over each kind of channel.
func PingPong(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	return traffic{name: "pingpong", exercises: pingPongs, echo: true}.run(ctx, job, sizes, m, out)
}

// Put measures the rate at which one rank's kernel moves data to another, over each kind of channel.
func Put(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	return traffic{name: "put", exercises: floods}.run(ctx, job, sizes, m, out)
}

// traffic is a benchmark of channels. It brings rank 0's input to rank 1's output.
type traffic struct {
	name      string
	exercises []exercise
	echo      bool // and back to rank 0's output, with one block
}

// pair is one rank's end of what traffic runs over.
type pair struct {
	*rank
	traffic
	checker *checker
	buffers buffers
	offset  int // of the output
	module  device.Module
	barrier *channel.GridBarrier
	channel *channel.MemoryChannel
	rounds  uint32 // so far
}

func (t traffic) run(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	if job.Config.Size != 2 {
		return fmt.Errorf("%s runs between 2 ranks, and this job has %d; use -g 2, or goccl launch -n 2", t.name, job.Config.Size)
	}
	if err := cmp.Or(m.check(), job.checkMemory(4*largest(sizes))); err != nil {
		return err
	}
	return measure(ctx, job, t.name, m, out, func(r *rank) error {
		p := &pair{rank: r, traffic: t, offset: largest(sizes)/256*256 + 256}
		if err := p.connect(ctx); err != nil {
			return err
		}
		r.out.table(figureTable)
		for _, e := range t.exercises {
			for _, size := range sizes {
				if e.unit > 0 && (size.Bytes == 0 || size.Bytes%e.unit != 0) {
					continue
				}
				if err := p.measure(ctx, e, size.Bytes, cmp.Or(size.Iters, m.Iters)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// connect leaves what it makes to the communicator's Close.
func (p *pair) connect(ctx context.Context) (err error) {
	c, g := p.comm, p.comm.Group()
	if p.checker, err = newChecker(ctx, c, bytesElement); err != nil {
		return err
	}
	// Of the two buffers, one holds the input and the output, and the other takes packets.
	if p.buffers, err = bytesElement.alloc(ctx, c, Symmetric, 2*p.offset); err != nil {
		return err
	}
	data, scratch := p.buffers.addresses(&call{})
	return g.SetUp(ctx, "connect for "+p.name, func(ctx context.Context) error {
		if p.module, err = g.Load(ctx, channelsSource(p.exercises)); err != nil {
			return err
		}
		channels, err := g.MemoryChannels(ctx, []int{1 - c.Rank()}, channel.Memory{
			Data: channel.Region{Ptr: data, Size: 2 * p.offset}, Scratch: channel.Region{Ptr: scratch, Size: 2 * p.offset},
		})
		if err != nil {
			return err
		}
		p.channel = channels[0]
		p.barrier, err = g.GridBarrier()
		return err
	})
}

func (p *pair) shape(bytes int) device.Shape {
	info := p.comm.Device().Info()
	if info.Kind == device.Host {
		return device.Shape{Blocks: 1, Threads: info.Threads}
	}
	threads := bytes/info.VectorBytes + 1
	shape := device.Shape{Blocks: 1, Threads: min(threads/32*32+32, 512)}
	if !p.echo {
		shape.Blocks = min(threads/shape.Threads+1, p.comm.Group().MaxBlocks())
	}
	return shape
}

func (p *pair) measure(ctx context.Context, e exercise, bytes, rounds int) error {
	c := p.comm
	kernel, err := p.module.Kernel(e.kernel)
	if err != nil {
		return err
	}
	k := &call{inPlace: true, layout: layout{src: span{0, bytes}, dst: span{p.offset, bytes}}}
	if p.echo || c.Rank() == 1 {
		k.want = []expected{{span: span{0, bytes}, ranks: span{0, 1}}}
	}
	data := newPattern(bytesElement, goccl.Max, c.Size(), p.rounds)
	// The peer must not write before the poison has.
	if err := cmp.Or(p.checker.reset(p.buffers, k, data), barrier(ctx, c)); err != nil {
		return err
	}
	took, err := p.timer.microseconds(ctx, 1, func() error {
		args, err := jit.Pack(p.channel, p.barrier, bytes, p.offset, uint32(rounds), p.rounds, uint32(c.Rank()), uint32(0))
		if err != nil {
			return err
		}
		p.rounds += uint32(rounds)
		return c.Stream().Launch(kernel, p.shape(bytes), args)
	})
	if err == nil {
		err = p.tally(ctx, p.checker, p.buffers, k, data)
	}
	if err != nil {
		return err
	}
	if took /= float64(rounds); p.echo {
		p.out.figure(Figure{e.name, bytes, took, "us a round trip"})
	} else {
		p.out.figure(Figure{e.name, bytes, gigabytesPerSecond(bytes, took), "GB/s"})
	}
	return nil
}
