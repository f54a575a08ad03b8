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
// A rank's next call may begin while a peer is still in this one. So a kernel keeps to the half that
// its call's parity names, unless it meets its peers first and leaves their stages alone after its last barrier.
func Stage(ctx context.Context, g *channel.Group) (*channel.Symmetric, error) {
	return g.Scratch(ctx, "inference stage", StageBytes)
}
