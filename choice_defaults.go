package goccl

import (
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// crossovers are the largest messages for oneshot and for packet, on a node of up to so many ranks.
type crossovers struct{ ranks, oneshot, packet, packetOrdinary int }

var (
	// Measured on one H100, with a process for each rank under MPS.
	sharedGPU = []crossovers{
		{2, 1 * mib, 0, 0},
		{4, 144 * kib, 640 * kib, 768 * kib},
		{8, 48 * kib, 288 * kib, 384 * kib},
		{noLimit, 4 * kib, 64 * kib, 128 * kib},
	}
	// Unmeasured: these follow the crossovers that MSCCL++ and vLLM publish for NVLink.
	ownGPU = []crossovers{
		{2, 512 * kib, 1 * mib, 2 * mib},
		{8, 32 * kib, 1 * mib, 1 * mib},
		{noLimit, 8 * kib, 1 * mib, 1 * mib},
	}
	// Measured on 16 Xeon cores, with a process for each rank.
	onHost = []crossovers{
		{2, 4 * kib, 0, 0},
		{4, 2 * kib, 0, 0},
		{noLimit, 1 * kib, 0, 0},
	}
)

// defaultRules returns the choice without a tuning file. A list's last rule is never refused.
func (c *Comm) defaultRules(collective algorithms.Collective) rules {
	if collective != algorithms.AllReduce {
		return c.collectiveRules(collective)
	}
	if len(c.group.Topology().Nodes) > 1 {
		all := c.rulesAcrossNodes()
		return rules{all, all}
	}
	table, staging := ownGPU, algorithms.Tuning{}
	if c.Device().Info().Kind == device.Host {
		table = onHost
	} else if c.group.Sharers() > 1 {
		table, staging.ReadOnly = sharedGPU, true // fetching moves fewer bytes through the one memory
	}
	for c.Size() > table[0].ranks {
		table = table[1:]
	}
	limits := table[0]
	list := func(packet int, large algorithms.Tuning) []rule {
		list := []rule{{MaxBytes: limits.oneshot, Algorithm: "oneshot"}}
		if packet > limits.oneshot {
			list = append(list, rule{MaxBytes: packet, Algorithm: "packet"})
		}
		if c.Size() > 2 { // between two ranks the switch moves more bytes, not fewer
			list = append(list, rule{MaxBytes: noLimit, Algorithm: switchAlgorithm})
		}
		return append(list, rule{noLimit, "allpairs", large})
	}
	return rules{list(limits.packet, algorithms.Tuning{}), list(limits.packetOrdinary, staging)}
}
