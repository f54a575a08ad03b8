package algorithms

import (
	"context"

	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// Sourcer is an algorithm that can name its source without a group, so that its kernels can be
// built ahead of time.
type Sourcer interface {
	Source(kind Kind, target device.Target, nodeRanks int) jit.Source
}

// Load builds and loads an algorithm's source on every rank. It returns the kernels in the order
// in which the source names them.
func Load(ctx context.Context, g *channel.Group, a Sourcer, kind Kind) ([]device.Kernel, error) {
	src := a.Source(kind, g.Device().Info().Target, g.NodeRanks())
	module, err := g.Load(ctx, src)
	if err != nil {
		return nil, err
	}
	kernels := make([]device.Kernel, len(src.Kernels))
	for i, name := range src.Kernels {
		if kernels[i], err = module.Kernel(name); err != nil {
			return nil, err
		}
	}
	return kernels, nil
}
