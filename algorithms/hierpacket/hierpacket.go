// Package hierpacket is the all-reduce for small messages on equal nodes: flagged packets within the
// node, and one step between nodes. That step is a put with a signal, since a network may tear a
// packet. It gives the same bits as hier.
package hierpacket

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

const (
	name       = "hierpacket"
	maxThreads = 256 // with more, its registers would spill
	pipeBytes  = 2 << 20
)

//go:embed hierpacket.cu
var text string

// New returns the algorithm.
func New() algorithms.Algorithm { return algorithm{} }

type algorithm struct{}

func (algorithm) Name() string                      { return name }
func (algorithm) Collective() algorithms.Collective { return algorithms.AllReduce }

func (algorithm) Traits() algorithms.Traits { return algorithms.Traits{EqualNodes: true} }

func (algorithm) Check(g *channel.Group, kind algorithms.Kind) error {
	spec, err := g.AcrossNodes(name, pipeBytes)
	if err == nil && spec.SlotBytes() < kind.Type.PartialVectors()*g.VectorBytes() {
		return fmt.Errorf("%w: %d ranks are too many for the scratch of %s; leave the choice to goccl", errors.ErrUnsupported, g.Size(), name)
	}
	return err
}

func (algorithm) Source(kind algorithms.Kind, target device.Target, nodeRanks int) jit.Source {
	return jit.Source{Name: name + ".cu", Text: text, Defines: kind.Defines(target, nodeRanks), Kernels: []string{name}}
}

func (algorithm) Grid(g *channel.Group) []algorithms.Tuning {
	return algorithms.NewShaper(g, maxThreads).Grid()
}

func (a algorithm) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	spec, err := g.AcrossNodes(name, pipeBytes)
	if err != nil {
		return nil, err
	}
	kernels, err := algorithms.Load(ctx, g, a, kind)
	if err != nil {
		return nil, err
	}
	p := &plan{kernel: kernels[0], shaper: algorithms.NewShaper(g, maxThreads)}
	if p.mailbox, err = g.Mailbox(ctx); err != nil {
		return nil, err
	}
	if p.pipes, err = g.Pipes(ctx, spec); err != nil {
		return nil, err
	}
	ranks, slot := g.NodeRanks(), p.pipes.SlotBytes()/g.VectorBytes()
	if ranks > 1 { // a node's sums travel unrounded
		slot /= kind.Type.PartialVectors()
	}
	// The mailbox takes a round of terms, a round of results, and a token from each rank.
	p.shareVectors = min(slot, (p.mailbox.Slots()-ranks)/2/ranks)
	return p, nil
}

type plan struct {
	kernel       device.Kernel
	mailbox      channel.Mailbox
	pipes        *channel.Pipes
	shaper       algorithms.Shaper
	shareVectors int // the most that one rank reduces in a round
}

func (p *plan) Launch(call *algorithms.Call) error {
	g := call.Group
	ranks := g.NodeRanks()
	shape := p.shaper.Shape(call.Tuning, min((call.Vectors()+ranks-1)/ranks, p.shareVectors), 256)
	if shape.Blocks <= g.MaxBlocks() { // Launch refuses a larger number
		shape.Blocks = min(shape.Blocks, p.shareVectors)
	}
	args := call.Args()
	p.mailbox.PackArg(args)
	algorithms.NewSplit(call.Count, call.Vectors(), shape.Blocks, ranks, p.shareVectors/shape.Blocks*ranks).PackArg(args)
	p.pipes.PackArg(args)
	args.Uint32(uint32(g.Topology().Node))
	args.Ptr(call.Dst.Ptr)
	args.Ptr(call.Src.Ptr)
	g.Proxy().Wake()
	return call.Launch(p.kernel, shape)
}
