package experts

import (
	"cmp"
	"context"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/jit"
)

const (
	stageBytes = 16 << 20
	slots      = 3 // for a block, as in stage.h
	// A block's round is long beside its barrier, and yet much of the stage stays in a GPU's cache.
	roundBytes = 200 << 10
	lineBytes  = 128 // of a GPU's cache
)

// stageScratch returns the scratch that dispatch and combine share, or nil in a job of several nodes.
func stageScratch(ctx context.Context, g *channel.Group) (*channel.Symmetric, error) {
	if g.NodeRanks() != g.Size() {
		return nil, nil
	}
	return g.Scratch(ctx, "experts' stage", stageBytes)
}

// stage is a kernel's Stage.
type stage struct {
	scratch             channel.Window
	slotBytes, perRound int
}

// stageFor divides the scratch among the shape's blocks, and takes fewer if their slots would be too
// small. A slot has fixed bytes, and so many for each token. It is false if not even one token fits.
func stageFor(call *algorithms.Call, scratch *channel.Symmetric, shape *device.Shape, fixed, each int) (stage, bool) {
	most := stageBytes / slots / wholeLines(fixed+each)
	if most == 0 {
		return stage{}, false
	}
	shape.Blocks = min(shape.Blocks, most)
	room := stageBytes / slots / shape.Blocks / lineBytes * lineBytes
	each = max(each, 1) // a lone rank's combine stages nothing
	perRound := min((room-fixed)/each, chunk, cmp.Or(call.Tuning.Depth, max(roundBytes/each, 1)))
	return stage{scratch.Window(), wholeLines(fixed + perRound*each), perRound}, true
}

func (s stage) PackArg(args *jit.Args) {
	s.scratch.PackArg(args)
	args.Uint32(uint32(s.slotBytes))
	args.Uint32(uint32(s.perRound))
}

func wholeLines(bytes int) int { return kit.CeilDiv(bytes, lineBytes) * lineBytes }
