package experts

import (
	"cmp"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/jit"
)

const (
	// A block's round is long beside its barrier, and yet much of the stage stays in a GPU's cache.
	roundBytes = 200 << 10
	lineBytes  = 128 // of a GPU's cache

	// What one slot of all blocks may take. A dispatch has two in its half of the stage, and a combine three in the whole.
	dispatchSlotBytes, combineSlotBytes = kit.StageBytes / 2 / 2, kit.StageBytes / 3
)

// stage is a kernel's Stage.
type stage struct {
	scratch             channel.Window
	slotBytes, perRound int
}

// stageFor divides so many bytes among the shape's blocks, and takes fewer if their slots would be too
// small. A slot has fixed bytes, and so many for each token. It is false if not even one token fits.
func stageFor(call *algorithms.Call, scratch *channel.Symmetric, shape *device.Shape, bytes, fixed, each int) (stage, bool) {
	most := bytes / wholeLines(fixed+each)
	if most == 0 {
		return stage{}, false
	}
	shape.Blocks = min(shape.Blocks, most)
	room := bytes / shape.Blocks / lineBytes * lineBytes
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
