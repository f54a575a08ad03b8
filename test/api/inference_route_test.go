package api

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/internal/testing/ranktest"
)

// No call follows the combine, so each rank must get the error from the combine itself, whatever round has the fault.
func TestInferenceBadRouteFailsEveryRank(t *testing.T) {
	const tokens = mostTokens // of rank 0
	for fault, links := range map[string][]int32{"range": {1 << 30, -1}, "order": {0, 0}} {
		for _, token := range []int{0, tokens - 1} {
			t.Run(fmt.Sprint(fault, "_of_token_", token), func(t *testing.T) {
				onEachPath(t, ranktest.Job{Size: 3, RanksPerNode: 2}, tokens, func(t *testing.T, m *mixture) {
					c, route := m.c, slices.Repeat([]int32{-1}, m.batch.Route.Len())
					if c.Rank() == 0 {
						copy(route[token*mixtureTopK:], links)
					}
					succeeds(t, cmp.Or(m.batch.Route.CopyFrom(route), goccl.Prepare[bf16](c, goccl.Sum, goccl.For(experts.CombineCollective)), c.Group().Session().Barrier(t.Context())))
					err := experts.Combine(c, m.out, m.inbox.Tokens, m.batch.Route, mixtureHidden, goccl.WithTuning(algorithms.Tuning{Blocks: 1}))
					says(t, cmp.Or(err, c.Sync(t.Context())), fmt.Sprintf("token %d of rank 0 has a route", token))
				})
			})
		}
	}
}
