// Package oneshot is the all-reduce for the smallest messages: every rank takes all of every
// peer's data in one step.
package oneshot

import (
	"context"
	_ "embed"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

const (
	name       = "oneshot"
	maxThreads = 512
)

//go:embed oneshot.cu
var text string

// New returns the algorithm.
func New() algorithms.Algorithm { return algorithm{} }

type algorithm struct{}

func (algorithm) Name() string                      { return name }
func (algorithm) Collective() algorithms.Collective { return algorithms.AllReduce }

func (algorithm) Check(g *channel.Group, _ algorithms.Kind) error { return algorithms.OneNode(g, name) }

func (algorithm) Source(kind algorithms.Kind, target device.Target, nodeRanks int) jit.Source {
	return jit.Source{Name: name + ".cu", Text: text, Defines: kind.Defines(target, nodeRanks), Kernels: append(algorithms.FormNames(target, "single"), name)}
}

func (algorithm) Grid(g *channel.Group) []algorithms.Tuning {
	return algorithms.NewShaper(g, maxThreads).Grid()
}

func (a algorithm) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	kernels, err := algorithms.Load(ctx, g, a, kind)
	if err != nil {
		return nil, err
	}
	mailbox, err := g.Mailbox(ctx)
	return &plan{algorithms.Forms(kernels), kernels[2], mailbox, algorithms.NewShaper(g, maxThreads)}, err
}

type plan struct {
	single  algorithms.Forms
	general device.Kernel
	mailbox channel.Mailbox
	shaper  algorithms.Shaper
}

func (p *plan) Launch(call *algorithms.Call) error {
	vectors, ranks := call.Vectors(), call.Group.NodeRanks()
	shape := p.shaper.Shape(call.Tuning, vectors, 128)
	shape.Early = true
	args := call.Args()
	p.mailbox.PackArg(args)
	// A block receives its whole round from every rank.
	split := algorithms.NewSplit(call.Count, vectors, shape.Blocks, 1, p.mailbox.Slots()/shape.Blocks/ranks)
	split.PackArg(args)
	args.Ptr(call.Dst.Ptr)
	args.Ptr(call.Src.Ptr)
	// The kernels use different slots, and ranks' host devices may differ in threads.
	if split.Rounds == 1 && split.PerBlock <= shape.Threads && !p.shaper.OnHost() {
		return call.Launch(p.single.For(call), shape)
	}
	return call.Launch(p.general, shape)
}
