package fused

import (
	"cmp"
	"context"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
)

// The algorithms for one node. The first by name is the automatic choice: it sends packets if there
// is a block for each token, and is otherwise the second.
const bySize, staged = "bysize", "staged"

const (
	areaBytes = kit.StageBytes / 4 // staged has four
	// A block's round is long beside its barrier, and yet the rounds of all SMs stay in a GPU's cache.
	roundBytes = 64 << 10
)

func onNode(name string) kit.Algorithm {
	return kit.Algorithm{
		Label: name, OneNode: true, Types: halves, Files: files, File: "node.cu",
		Kernels: func(target device.Target) []string { return algorithms.FormNames(target, "packet", staged) },
		Tunings: func(g *channel.Group) []algorithms.Tuning { return nodeGrid(g, name) },
		Plan: func(ctx context.Context, g *channel.Group, kernels []device.Kernel) (_ algorithms.Plan, err error) {
			p := &nodePlan{way: name, packet: algorithms.Forms(kernels), staged: algorithms.Forms(kernels[2:])}
			if p.mailbox, err = g.Mailbox(ctx); err == nil {
				p.scratch, err = kit.Stage(ctx, g)
			}
			return p, err
		},
	}
}

// nodeGrid varies the blocks and, as Depth, the tokens in a block's round.
func nodeGrid(g *channel.Group, name string) (grid []algorithms.Tuning) {
	blocks, depths := []int{0, max(g.MaxBlocks()/2, 1), g.MaxBlocks()}, []int{0}
	if g.Device().Info().Kind == device.Host {
		blocks = []int{0, min(g.MaxBlocks(), 2)}
	}
	if name == staged {
		depths = []int{0, 1, 2, 8, 16}
	}
	for _, b := range blocks {
		for _, depth := range depths {
			grid = append(grid, algorithms.Tuning{Blocks: b, Depth: depth})
		}
	}
	return grid
}

type nodePlan struct {
	way            string
	packet, staged algorithms.Forms
	mailbox        channel.Mailbox
	scratch        *channel.Symmetric
}

func (p *nodePlan) Launch(call *algorithms.Call) error {
	r, ranks := rowsOf(call), call.Group.NodeRanks()
	rowBytes := r.vectors * call.Group.VectorBytes()
	shape := device.Shape{Blocks: max(min(kit.Blocks(call), r.tokens), 1), Threads: r.threads, Early: true}
	args := call.Args()
	r.packTensors(args, call)

	if p.way == bySize && r.tokens <= min(shape.Blocks, p.mailbox.Slots()/(2*ranks*r.share)) {
		helpers := helpersOf(call, r)
		shape.Blocks *= 1 + helpers // on every rank alike, since blocks meet by their numbers when the flags wrap
		if call.Dst.Ptr == call.Src.Ptr {
			helpers = 0 // they stay idle: no fence orders their reads of Src before another block's writes to it
		}
		p.mailbox.PackArg(args)
		args.Uint32(uint32(kit.CeilDiv(r.share, max(helpers, 1))))
		args.Uint32(kit.Bit(helpers > 0))
		return call.Launch(p.packet[r.form], shape)
	}

	shape.Blocks = min(shape.Blocks, areaBytes/rowBytes)
	if shape.Blocks > 16 && call.Tuning.Blocks == 0 { // the fewest that need no more turns
		shape.Blocks = kit.CeilDiv(r.tokens, kit.CeilDiv(r.tokens, shape.Blocks))
	}
	var shown channel.Window
	if call.Src.Symmetric != nil {
		shown = call.Src.Window()
	}
	p.scratch.Window().PackArg(args)
	shown.PackArg(args)
	args.Uint32(areaBytes)
	args.Uint32(uint32(min(cmp.Or(call.Tuning.Depth, kit.CeilDiv(roundBytes, rowBytes)), areaBytes/rowBytes/shape.Blocks)))
	return call.Launch(p.staged[r.form], shape)
}

// helpersOf returns how many more blocks move a token's packets, each at least a warp's worth of a share.
// With two ranks there are none, since they swap whole rows.
func helpersOf(call *algorithms.Call, r rows) int {
	if call.Group.NodeRanks() <= 2 || r.tokens == 0 {
		return 0
	}
	return min(kit.Blocks(call)/r.tokens-1, kit.CeilDiv(r.share, warp))
}
