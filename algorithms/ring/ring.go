// Package ring is the all-reduce for any job: a reduce-scatter and then an all-gather round a ring
// of pipes, whose transfers overlap the arithmetic.
package ring

import (
	"context"
	_ "embed"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

const (
	name         = "ring"
	maxThreads   = 512
	scratchBytes = 4<<20 - 8<<10 // so that the slots that a neighbour writes, with their counters, fit one GPU page
	runBytes     = 4096          // as in ring.cu

	// A share is cut in two, so that one half travels while the other is reduced, if each half has at least this much.
	leastHalfBytes = 64 << 10
	// hostSlotBytes keeps the slots in a core's cache.
	hostSlotBytes = 256 << 10
)

//go:embed ring.cu
var text string

// New returns the algorithm.
func New() algorithms.Algorithm { return algorithm{} }

type algorithm struct{}

func (algorithm) Name() string                                { return name }
func (algorithm) Collective() algorithms.Collective           { return algorithms.AllReduce }
func (algorithm) Check(*channel.Group, algorithms.Kind) error { return nil }

func (algorithm) Source(kind algorithms.Kind, target device.Target, nodeRanks int) jit.Source {
	return jit.Source{Name: name + ".cu", Text: text, Defines: kind.Defines(target, nodeRanks), Kernels: []string{name}}
}

func (algorithm) Grid(g *channel.Group) []algorithms.Tuning {
	return algorithms.NewShaper(g, maxThreads).Grid()
}

func (a algorithm) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	kernels, err := algorithms.Load(ctx, g, a, kind)
	if err != nil {
		return nil, err
	}
	// Node by node, so that the ring crosses the network as seldom as it can.
	order, size := slices.Concat(g.Topology().Nodes...), g.Size()
	p := &plan{kernel: kernels[0], shaper: algorithms.NewShaper(g, maxThreads), position: slices.Index(order, g.Rank())}
	spec := channel.PipeSpec{Name: name, ScratchBytes: scratchBytes}
	if size > 1 {
		spec.To, spec.From = []int{order[(p.position+1)%size]}, []int{order[(p.position+size-1)%size]}
	}
	if p.pipes, err = g.Pipes(ctx, spec); err != nil {
		return nil, err
	}
	p.slotVectors = p.pipes.SlotBytes() / g.VectorBytes()
	if p.shaper.OnHost() {
		p.slotVectors = hostSlotBytes / g.VectorBytes()
	}
	if size > 2 { // sums of several terms travel unrounded
		p.slotVectors /= kind.Type.PartialVectors()
	}
	return p, nil
}

type plan struct {
	kernel      device.Kernel
	pipes       *channel.Pipes
	shaper      algorithms.Shaper
	position    int
	slotVectors int
}

func (p *plan) Launch(call *algorithms.Call) error {
	g := call.Group
	run := runBytes / g.VectorBytes()
	whole, rest := call.Vectors()/(run*g.Size())*run, call.Vectors()%(run*g.Size())
	longest := whole + min(rest, run)
	capacity := p.slotVectors
	if longest*g.VectorBytes() >= 2*leastHalfBytes {
		capacity = min(capacity, longest*2/3)
	}
	shape := p.shaper.Shape(call.Tuning, min(longest, capacity), maxThreads)
	args := call.Args()
	algorithms.NewSplit(call.Count, longest, shape.Blocks, 1, capacity/shape.Blocks).PackArg(args)
	p.pipes.PackArg(args)
	args.Uint64(uint64(whole))
	args.Uint32(uint32(rest))
	args.Uint32(uint32(p.position))
	args.Uint32(uint32(g.Size()))
	args.Ptr(call.Dst.Ptr)
	args.Ptr(call.Src.Ptr)
	g.Proxy().Wake()
	return call.Launch(p.kernel, shape)
}
