package goccl

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
)

// rule says how to run messages up to a size.
type rule struct {
	MaxBytes  int
	Algorithm string
	Tuning    algorithms.Tuning
}

// choice picks algorithms. It depends only on what all ranks agree on.
type choice struct {
	symmetric, ordinary []rule // by size; the last has no limit
}

func (ch *choice) open(ctx context.Context, c *Comm) error {
	ranks := c.Size()
	small, medium := 256<<10/ranks, 512<<10
	if c.Device().Info().Kind == device.Host {
		small, medium = 256, 256
	}
	ch.symmetric = []rule{{MaxBytes: small, Algorithm: "oneshot"}, {MaxBytes: medium, Algorithm: "packet"}, {MaxBytes: math.MaxInt, Algorithm: "allpairs"}}
	ch.ordinary = ch.symmetric
	return c.group.SetUp(ctx, fmt.Sprintf("open with Deterministic %v", c.cfg.Deterministic), func(context.Context) error { return nil })
}

func (ch *choice) pick(r *request) *rule {
	rules := ch.ordinary
	if r.dst.Symmetric != nil && r.src.Symmetric != nil {
		rules = ch.symmetric
	}
	i := 0
	for r.count*r.kind.Type.Size() > rules[i].MaxBytes {
		i++
	}
	return &rules[i]
}

// candidates returns every algorithm that pick may name.
func (ch *choice) candidates(algorithms.Collective, algorithms.Kind) []string {
	var names []string
	for _, r := range slices.Concat(ch.symmetric, ch.ordinary) {
		if !slices.Contains(names, r.Algorithm) {
			names = append(names, r.Algorithm)
		}
	}
	return names
}
