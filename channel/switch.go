package channel

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/goccl/goccl/jit"
)

const switchSetting = "GOCCL_NVLS"

// SwitchMode says what serves a group's switch channels.
type SwitchMode uint8

// The modes.
const (
	NoSwitch       SwitchMode = iota
	RealSwitch                // an NVSwitch, which may yet fail to open
	EmulatedSwitch            // loops over the peers' memory, under GOCCL_NVLS=emulate
)

// switchState is what a group knows of its switch. It is the same on every rank.
type switchState struct {
	emulated bool
	unit     int // of multicast sizes; 0 unless the switch is real
	absent   atomic.Pointer[error]

	// Only set-ups use these.
	open   bool // new chunks are bound
	warned bool
}

// SwitchMode returns the same on every rank, and costs nothing. A real switch that fails to open
// is absent from then on.
func (g *Group) SwitchMode() SwitchMode {
	switch {
	case g.CheckSwitch() != nil:
		return NoSwitch
	case g.nvswitch.emulated:
		return EmulatedSwitch
	}
	return RealSwitch
}

// CheckSwitch says why there is no switch, in an error that matches errors.ErrUnsupported, or
// returns nil.
func (g *Group) CheckSwitch() error {
	if why := g.nvswitch.absent.Load(); why != nil {
		return *why
	}
	return nil
}

func (s *switchState) lose(why error) error {
	why = fmt.Errorf("%w: %w", errors.ErrUnsupported, why)
	s.absent.Store(&why)
	return why
}

// findSwitch settles the mode from a setting that the ranks have agreed on, and from what they
// already know of each other's devices. It asks nothing of the driver or of peers.
func (g *Group) findSwitch(setting string) error {
	s := &g.nvswitch
	switch setting {
	case "emulate":
		s.emulated = true
	case "off":
		_ = s.lose(errors.New(switchSetting + "=off turns the switch off; unset it"))
	case "":
		var err error
		if s.unit, err = g.multicastUnit(); err != nil {
			_ = s.lose(fmt.Errorf("%w (for tests, %s=emulate stands in for a switch)", err, switchSetting))
		}
	default:
		return fmt.Errorf("%s is %q; use emulate or off, or leave it unset", switchSetting, setting)
	}
	return nil
}

// multicastUnit returns a size that suits every GPU's multicast objects, or says what is missing.
func (g *Group) multicastUnit() (unit int, err error) {
	if g.onHost() {
		return 0, errors.New("the host device has no multicast; use GPUs that an NVSwitch joins")
	}
	for rank := range g.Size() {
		gpu := g.endpoint.Device(rank)
		if !gpu.Multicast {
			return 0, fmt.Errorf("the GPU of rank %d (%s) has no multicast; that takes compute capability 9.0 or later, "+
				"an NVSwitch, a running Fabric Manager and a driver for CUDA 12.1 or later", rank, gpu.Name)
		}
		unit = max(unit, gpu.MulticastGranularity) // all are powers of two
	}
	for _, node := range g.topology.Nodes {
		if len(node) < 2 {
			return 0, fmt.Errorf("rank %d is alone on its node, and multicast takes two GPUs; use more ranks", node[0])
		}
	}
	if g.sharers > 1 {
		return 0, fmt.Errorf("%d ranks share a GPU, which can join a multicast team only once; give each rank its own", g.sharers)
	}
	if unit > sharedChunk {
		return 0, fmt.Errorf("multicast memory comes in units of %d MiB here, too large for scratch; use another algorithm", unit>>20)
	}
	return unit, nil
}

// forSwitch makes src build for the group's kind of switch. The host knows only the emulated one.
func (g *Group) forSwitch(src jit.Source) jit.Source {
	if g.nvswitch.emulated && !g.onHost() {
		return define(src, "GOCCL_EMULATE_SWITCH")
	}
	return src
}
