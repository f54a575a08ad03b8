package experts

import (
	"cmp"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/jit"
)

const lineBytes = 128 // of a GPU's cache

// stageUse is how a kernel divides the stage.
type stageUse struct {
	slotBytes  int // what one slot of all blocks may take
	roundBytes int // of a block: long beside its barrier, and yet much of the stage stays in a GPU's cache
}

// A dispatch has two slots in its half of the stage, and a combine three in the whole.
var dispatchUse, combineUse = stageUse{kit.StageBytes / 2 / 2, 200 << 10}, stageUse{kit.StageBytes / 3, 96 << 10}

// stage is a kernel's Stage.
type stage struct {
	scratch             channel.Window
	slotBytes, perRound int
}

// stageFor divides the stage among the shape's blocks, and takes fewer if their slots would be too
// small. A slot has fixed bytes, and so many for each token. It is false if not even one token fits.
func stageFor(call *algorithms.Call, scratch *channel.Symmetric, shape *device.Shape, use stageUse, fixed, each int) (stage, bool) {
	most := use.slotBytes / wholeLines(fixed+each)
	if most == 0 {
		return stage{}, false
	}
	shape.Blocks = min(shape.Blocks, most)
	room := use.slotBytes / shape.Blocks / lineBytes * lineBytes
	perRound := min((room-fixed)/each, chunk, cmp.Or(call.Tuning.Depth, max(use.roundBytes/each, 2)))
	return stage{scratch.Window(), wholeLines(fixed + perRound*each), perRound}, true
}

func (s stage) PackArg(args *jit.Args) {
	s.scratch.PackArg(args)
	args.Uint32(uint32(s.slotBytes))
	args.Uint32(uint32(s.perRound))
}

func wholeLines(bytes int) int { return kit.CeilDiv(bytes, lineBytes) * lineBytes }
