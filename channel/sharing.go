package channel

import (
	"errors"
	"fmt"

	"github.com/goccl/goccl/device"
)

// The values of goccl::maxBlocks.
const (
	maxGPUBlocks  = 256
	maxHostBlocks = 64
)

// MaxBlocks returns how many blocks a kernel that waits for peers may have, so that those of all
// ranks are resident together. It is the same on every rank.
func (g *Group) MaxBlocks() int { return g.maxBlocks }

// Sharers returns the largest number of ranks on one GPU, or on one machine's host device. It is
// the same on every rank.
func (g *Group) Sharers() int { return g.sharers }

func (g *Group) onHost() bool { return g.dev.Info().Kind == device.Host }

// shareDevice divides each GPU's SMs among its ranks.
func (g *Group) shareDevice() error {
	g.maxBlocks, g.vectorBytes = maxGPUBlocks, g.dev.Info().VectorBytes
	if g.onHost() {
		g.maxBlocks = maxHostBlocks
	}
	if g.cfg.MaxBlocks > 0 {
		g.maxBlocks = min(g.maxBlocks, g.cfg.MaxBlocks)
	}
	if g.onHost() {
		for _, node := range g.topology.Nodes {
			g.sharers = max(g.sharers, len(node))
		}
		return nil
	}
	ranksOn := map[string]int{}
	for rank := range g.Size() {
		ranksOn[g.endpoint.Device(rank).UUID]++
	}
	for rank := range g.Size() {
		gpu := g.endpoint.Device(rank)
		n := ranksOn[gpu.UUID]
		if n > gpu.Processors {
			return fmt.Errorf("%w: %d ranks share the GPU of rank %d, which can run %d at once; use fewer ranks or more GPUs",
				errors.ErrUnsupported, n, rank, gpu.Processors)
		}
		g.maxBlocks, g.sharers = min(g.maxBlocks, gpu.Processors/n), max(g.sharers, n)
	}
	g.warnOfTimeSlicing()
	return g.checkQueues(1)
}

// machineProcesses estimates the job's processes on this machine, taking them to be alike.
func (g *Group) machineProcesses() int {
	onMachine, inProcess := 0, 0
	for rank := range g.Size() {
		if g.topology.SameMachine(rank) {
			onMachine++
		}
		if g.topology.SameProcess(rank) {
			inProcess++
		}
	}
	return (onMachine + inProcess - 1) / inProcess
}

// neighbours returns the ranks on this rank's GPU, and how many of them are in this process.
func (g *Group) neighbours() (ranks []int, inProcess int) {
	for rank := range g.Size() {
		if g.endpoint.Device(rank).UUID == g.dev.Info().UUID {
			ranks = append(ranks, rank)
			if g.topology.SameProcess(rank) {
				inProcess++
			}
		}
	}
	return ranks, inProcess
}

// checkQueues refuses streams that would share a hardware queue: one that waits would hold up the
// other, which it may be waiting for.
func (g *Group) checkQueues(streamsEach int) error {
	_, n := g.neighbours()
	if queues := g.dev.Info().Queues; queues > 0 && n*streamsEach > queues {
		return fmt.Errorf("%w: %d ranks of one process share a GPU and need %d streams, but it has queues for %d; "+
			"use fewer ranks, one process a rank, or CUDA_DEVICE_MAX_CONNECTIONS=32", errors.ErrUnsupported, n, n*streamsEach, queues)
	}
	return nil
}

func (g *Group) warnOfTimeSlicing() {
	ranks, inProcess := g.neighbours()
	if inProcess < len(ranks) && !g.dev.Info().MPS && ranks[0] == g.Rank() {
		g.cfg.Logger.Warn("processes share a GPU without MPS, so they take turns and each call costs milliseconds; "+
			"start them with goccl launch --mps, or give each its own GPU", "ranks", ranks)
	}
}

// VectorBytes returns the size of a goccl::Vector on the group's device.
func (g *Group) VectorBytes() int { return g.vectorBytes }
