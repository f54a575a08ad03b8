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
// A rank's next call may begin while a peer is still in this one. So only between two of its barriers may a kernel use
// all of every rank's stage. Before the first, it writes only to its own rank's, in the half that its call's parity names.
// After the last, it writes to none, and of the peers' it reads only that half.
func Stage(ctx context.Context, g *channel.Group) (*channel.Symmetric, error) {
	return g.Scratch(ctx, "inference stage", StageBytes)
}
