package api

import (
	"cmp"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/fused"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/internal/testing/ranktest"
)

// withADirtyStage returns a layer in ordinary memory. Each word of the stage starts as a link to
// rank 1, and as a row or a position far outside any buffer, so a kernel that trusts a stale one faults.
func withADirtyStage(t *testing.T, c *goccl.Comm, capacity int) *mixture {
	m := newMixture(t, c, capacity)
	m.inOrdinaryMemory(t)
	stage, err := kit.Stage(t.Context(), c.Group())
	succeeds(t, err)
	dirt := slices.Repeat(binary.NativeEndian.AppendUint32(nil, 1<<30|1), 16<<10)
	succeeds(t, cmp.Or(c.Device().Write(stage.Ptr(), dirt), c.Device().Write(stage.Ptr()+kit.StageBytes/2, dirt), c.Group().Session().Barrier(t.Context())))
	return m
}

// onADirtyStage runs body with such a layer on three ranks.
func onADirtyStage(t *testing.T, mode ranktest.Mode, capacity int, body func(*testing.T, *mixture)) {
	onModes(t, ranktest.Job{Size: 3}, []ranktest.Mode{mode, ranktest.GPU}, func(t *testing.T, c *goccl.Comm) { body(t, withADirtyStage(t, c, capacity)) })
}

// Each call lays the stage out anew, while a peer may still be reading what the one before left there.
func TestInferenceStagedCallsBackToBack(t *testing.T) {
	onADirtyStage(t, ranktest.Mode{Device: "host:race"}, 3*mostTokens, func(t *testing.T, m *mixture) {
		const seed = 4 // rank 1 takes every token, so the others end first
		m.fill(t, seed)
		x, err := goccl.Wrap[bf16](m.c, alloc[bf16](t, m.c, 3*mixtureHidden).Ptr(), 3*mixtureHidden)
		succeeds(t, err)
		row := func(i int) *goccl.Buffer[bf16] { return x.Slice(i*mixtureHidden, (i+1)*mixtureHidden) }
		norm := fused.Norm[bf16]{Out: row(0), Src: row(0), Residual: row(1), Weight: row(2), Epsilon: 1}
		for i := range 60 { // each pair of calls at both parities, and ending in each slot
			tuning := goccl.WithTuning(algorithms.Tuning{Blocks: 1, Depth: []int{10, 13, 32}[i%3]})
			if i%5 == 0 {
				succeeds(t, experts.Dispatch(m.c, m.inbox, m.batch))
			}
			succeeds(t, experts.Dispatch(m.c, m.inbox, m.batch, tuning))
			if i%4 == 1 {
				succeeds(t, fused.AllReduceRMSNorm(m.c, norm, goccl.WithAlgorithm("staged")))
			}
			succeeds(t, experts.Combine(m.c, m.out, m.inbox.Tokens, m.batch.Route, mixtureHidden, tuning))
			if i%7 == 0 {
				succeeds(t, m.combine())
			}
			if i%8 == 2 || i%8 == 3 {
				succeeds(t, fused.AllReduceRMSNorm(m.c, norm, goccl.WithAlgorithm("staged")))
			}
		}
		m.verify(t, seed)
	})
}

// Rank 0 needs two rounds. The others learn that from its first request. Each number of ranks has a kernel of its own.
func TestInferenceStagedCombineWithUnevenRounds(t *testing.T) {
	onModes(t, ranktest.Job{Size: 3}, []ranktest.Mode{ranktest.Host}, combineUnevenly)
	for _, size := range []int{2, 3, 4, 8} {
		onModes(t, ranktest.Job{Size: size}, []ranktest.Mode{ranktest.GPU}, combineUnevenly)
	}
}

func combineUnevenly(t *testing.T, c *goccl.Comm) {
	m := withADirtyStage(t, c, mostTokens)
	succeeds(t, cmp.Or(m.batch.Route.CopyFrom(slices.Repeat([]int32{-1}, m.batch.Route.Len())),
		experts.Combine(m.c, m.out, m.inbox.Tokens, m.batch.Route, mixtureHidden, goccl.WithTuning(algorithms.Tuning{Blocks: 1}))))
	begins(t, 0, "the combined tokens", m.out, make([]bf16, m.out.Len()))
}

// Only the last token of all does not fit, so the rounds before it find nothing wrong.
func TestInferenceStagedInboxFillsInALateRound(t *testing.T) {
	onADirtyStage(t, ranktest.Host, 41, func(t *testing.T, m *mixture) {
		succeeds(t, cmp.Or(m.batch.Indices.CopyFrom(slices.Repeat([]int32{-1, 4, -1}, tokensOf(m.c.Rank()))), m.c.Group().Session().Barrier(t.Context())))
		err := experts.Dispatch(m.c, m.inbox, m.batch, goccl.WithTuning(algorithms.Tuning{Blocks: 1, Depth: 1}))
		says(t, cmp.Or(err, goccl.Barrier(m.c), m.c.Sync(t.Context())), "token 4 of rank 2 does not fit in the inbox of rank 1")
	})
}

// Both rows exist, but they lie further apart than an answer has room for.
func TestInferenceStagedRouteWithAGap(t *testing.T) {
	onADirtyStage(t, ranktest.Host, 100, func(t *testing.T, m *mixture) {
		route := slices.Repeat([]int32{-1}, m.batch.Route.Len())
		if m.c.Rank() == 2 {
			route[0], route[mixtureTopK] = 0, 99*512 // rows 0 and 99 of rank 0
		}
		succeeds(t, cmp.Or(m.batch.Route.CopyFrom(route), m.c.Group().Session().Barrier(t.Context())))
		err := experts.Combine(m.c, m.out, m.inbox.Tokens, m.batch.Route, mixtureHidden, goccl.WithTuning(algorithms.Tuning{Blocks: 1}))
		says(t, cmp.Or(err, goccl.Barrier(m.c), m.c.Sync(t.Context())), "token 1 of rank 2 has a route")
	})
}
