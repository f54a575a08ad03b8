package goccl

import (
	"slices"

	"github.com/goccl/goccl/device"
)

const (
	// Beyond this many nodes, hier's puts are too small to fill a network.
	maxHierNodes = 32
	// hierpacket sends a rank's whole share to every other node. It wins while that is this little.
	hierPacketBytes     = 128 << 10
	hostHierPacketBytes = 64 << 10
)

// rulesAcrossNodes is the built-in choice for an all-reduce on several nodes.
func (c *Comm) rulesAcrossNodes() []rule {
	g := c.group
	ring := rule{MaxBytes: noLimit, Algorithm: "ring"}
	nodes := g.Topology().Nodes
	unequal := slices.ContainsFunc(nodes, func(node []int) bool { return len(node) != len(nodes[0]) })
	// hier and hierpacket give the same bits, and ring others.
	if unequal || len(nodes) > maxHierNodes && c.cfg.Deterministic {
		return []rule{ring}
	}
	sent := hierPacketBytes
	if c.Device().Info().Kind == device.Host {
		sent = hostHierPacketBytes
	}
	small := rule{MaxBytes: sent * g.NodeRanks() / (len(nodes) - 1), Algorithm: "hierpacket"}
	if len(nodes) > maxHierNodes {
		return []rule{small, ring}
	}
	return []rule{small, {MaxBytes: noLimit, Algorithm: "hier"}}
}
