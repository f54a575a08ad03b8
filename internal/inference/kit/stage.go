package kit

import (
	"context"

	"github.com/goccl/goccl/channel"
)

// StageBytes is the size of the stage.
const StageBytes = 16 << 20

// Stage returns the scratch through which the norm and the experts move ordinary memory on one node.
// It is part of a set-up.
//
// A rank's next call may begin while a peer is still in this one. So a kernel writes only to its own
// rank's stage, in the half that its call's parity names. It may use all of every rank's between two barriers, and all of
// its own after the last.
func Stage(ctx context.Context, g *channel.Group) (*channel.Symmetric, error) {
	return g.Scratch(ctx, "inference stage", StageBytes)
}
