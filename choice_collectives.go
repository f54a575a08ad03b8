package goccl

import (
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
)

// collectiveRules returns the choice for a collective other than AllReduce. It is the same for both
// kinds of memory: whether an operand counts as symmetric can depend on the rank.
func (c *Comm) collectiveRules(collective algorithms.Collective) rules {
	list := []rule{{MaxBytes: noLimit, Algorithm: "allpairs"}}
	if len(c.group.Topology().Nodes) > 1 {
		list[0].Algorithm = "mesh"
	} else if collective != algorithms.Barrier {
		list = append([]rule{{MaxBytes: c.packetBytes() / c.Size(), Algorithm: "oneshot"}}, list...)
	}
	return rules{list, list}
}

// packetBytes is the most that a rank should send or receive as packets. It is unmeasured, and
// follows the sizes at which all-reduce leaves them.
func (c *Comm) packetBytes() int {
	switch {
	case c.Device().Info().Kind == device.Host:
		return 2 * kib
	case c.group.Sharers() > 1:
		return 768 * kib
	}
	return 1 * mib
}
