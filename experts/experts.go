// Package experts moves tokens to a mixture of experts and back. All counts stay on the device, so the
// calls can be captured in a graph. See docs/inference.md.
package experts

import (
	"embed"
	"errors"
	"fmt"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
)

//go:embed *.cu *.h
var files embed.FS

// As in route.h.
const (
	mostRanks, mostExperts, mostChoices = 512, 1024, 32
	chunk                               = 32
	mostRows                            = 1<<22 - 1 // so that a link is a positive int32
)

// mostHidden keeps a row's bytes within 32 bits.
const mostHidden = 1 << 24

// name is that of each collective's one algorithm. Ranks compare their views of symmetric buffers,
// so they all choose the same of its kernels.
const name = "allpairs"

func inRange(c *algorithms.Call, what string, n, least, most int) error {
	if n < least || n > most {
		return fmt.Errorf("%v's %s is %d; use %d to %d", c.Collective, what, n, least, most)
	}
	return nil
}

func checkRanks(c *algorithms.Call) error {
	if ranks := c.Group.Size(); ranks > mostRanks {
		return fmt.Errorf("%w: %v takes %d ranks, and this job has %d; use a communicator from Split", errors.ErrUnsupported, c.Collective, mostRanks, ranks)
	}
	return nil
}

// rowsIn returns how many rows a buffer has.
func rowsIn(c *algorithms.Call, buffer, hidden int) (int, error) {
	n := c.Buffers[buffer].Len
	if n%hidden != 0 || n/hidden > mostRows {
		return 0, fmt.Errorf("%v's %s has %d elements; use at most %d whole rows of %d", c.Collective, c.Collective.Definition().Buffers[buffer], n, mostRows, hidden)
	}
	return n / hidden, c.Need(buffer, c.Type, n)
}

// reachable reports whether every rank of the node can use these buffers of every other in place.
func reachable(call *algorithms.Call, buffers ...int) bool {
	for _, i := range buffers {
		if b := &call.Buffers[i]; b.Symmetric == nil && b.Len > 0 {
			return false
		}
	}
	return true
}

func window(b *algorithms.Buffer) channel.Window {
	if b.Symmetric == nil {
		return channel.Window{}
	}
	return b.Window()
}

// nodeShape goes by what ranks agree on, since they may have any numbers of tokens.
func nodeShape(call *algorithms.Call, useful, threads int) (device.Shape, error) {
	const warp = 32
	shape := device.Shape{Blocks: kit.Blocks(call), Threads: kit.Threads(call.Group, threads), Early: true}
	if call.Tuning.Blocks == 0 {
		shape.Blocks = max(min(shape.Blocks, useful), 1)
	}
	if t := call.Tuning.Threads; t != 0 {
		if shape.Threads = t; t%warp != 0 && call.Group.Device().Info().Kind != device.Host {
			return shape, fmt.Errorf("%w: a block of %d threads is not whole warps; use a multiple of %d", errors.ErrUnsupported, t, warp)
		}
	}
	return shape, nil
}

// grid tries all SMs, a half and a quarter, each with the most threads and with half as many.
func grid(threads int) func(*channel.Group) []algorithms.Tuning {
	return func(g *channel.Group) []algorithms.Tuning {
		if g.Device().Info().Kind == device.Host || g.NodeRanks() != g.Size() {
			return kit.MeshGrid(g)
		}
		grid := []algorithms.Tuning{{}}
		for _, part := range []int{1, 2, 4} {
			blocks := kit.CeilDiv(g.MaxBlocks(), part)
			grid = append(grid, algorithms.Tuning{Blocks: blocks, Threads: threads}, algorithms.Tuning{Blocks: blocks, Threads: threads / 2})
		}
		return grid
	}
}
