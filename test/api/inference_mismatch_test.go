package api

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/internal/testing/ranktest"
)

// Rank 0's data is good for the call that the others make, and out of range only for its own.
func TestInferenceMismatchComesBeforeBadData(t *testing.T) {
	for name, call := range map[string]func(m *mixture, odd bool) error{
		"experts": func(m *mixture, odd bool) error {
			if odd {
				m.batch.Experts--
			}
			return experts.Dispatch(m.c, m.inbox, m.batch)
		},
		"capacity": func(m *mixture, odd bool) error {
			if in := &m.inbox; odd {
				in.Tokens, in.Rows, in.Weights = in.Tokens.Slice(0, 8*mixtureHidden), in.Rows.Slice(0, 8*mixtureTopK), in.Weights.Slice(0, 8*mixtureTopK)
			}
			return experts.Dispatch(m.c, m.inbox, m.batch)
		},
		"results": func(m *mixture, odd bool) error {
			if odd {
				m.inbox.Tokens = m.inbox.Tokens.Slice(0, 8*mixtureHidden)
			}
			return m.combine()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachPath(t, ranktest.Job{Size: 3, RanksPerNode: 2}, 3*mostTokens, func(t *testing.T, m *mixture) {
				c := m.c
				succeeds(t, cmp.Or(m.batch.Indices.CopyFrom(slices.Repeat([]int32{-1, mixtureExperts - 1, -1}, tokensOf(c.Rank()))),
					experts.Dispatch(c, m.inbox, m.batch), m.combine(), c.Sync(t.Context()), c.Group().Session().Barrier(t.Context())))
				if err := cmp.Or(call(m, c.Rank() == 0), c.Sync(t.Context())); !errors.Is(err, goccl.ErrMismatch) {
					t.Errorf("rank %d got %v; want a mismatch", c.Rank(), err)
				}
			})
		})
	}
}
