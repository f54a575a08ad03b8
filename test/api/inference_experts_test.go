package api

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/fused"
	"github.com/goccl/goccl/internal/testing/fakecuda"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/internal/testing/testenv"
)

// mixture is a layer whose experts give back what they get.
type mixture struct {
	c     *goccl.Comm
	batch experts.Batch[bf16]
	inbox experts.Inbox[bf16]
	out   *goccl.Buffer[bf16]
}

const mixtureHidden, mixtureExperts, mixtureTopK, mostTokens = 96, 11, 3, 37

// tokensOf gives rank 1 none.
func tokensOf(rank int) int { return []int{mostTokens, 0, 5}[rank%3] }

func newMixture(t *testing.T, c *goccl.Comm, capacity int) *mixture {
	n, local := tokensOf(c.Rank()), (mixtureExperts+c.Size()-1)/c.Size()
	rows := func() *goccl.Buffer[bf16] {
		return alloc[bf16](t, c, mostTokens*mixtureHidden).Slice(0, n*mixtureHidden)
	}
	choices := func() *goccl.Buffer[int32] { return alloc[int32](t, c, mostTokens*mixtureTopK).Slice(0, n*mixtureTopK) }
	return &mixture{c: c, out: rows(), batch: experts.Batch[bf16]{
		Hidden: mixtureHidden, Experts: mixtureExperts, TopK: mixtureTopK, Tokens: rows(), Indices: choices(), Route: choices(),
		Weights: alloc[float32](t, c, mostTokens*mixtureTopK).Slice(0, n*mixtureTopK),
	}, inbox: experts.Inbox[bf16]{
		Tokens: alloc[bf16](t, c, capacity*mixtureHidden), Sources: alloc[int32](t, c, c.Size()), Counts: alloc[int32](t, c, local),
		Rows: alloc[int32](t, c, capacity*mixtureTopK), Weights: alloc[float32](t, c, capacity*mixtureTopK),
	}}
}

// inOrdinaryMemory hides that the inbox's tokens are symmetric.
func (m *mixture) inOrdinaryMemory(t *testing.T) {
	var err error
	m.inbox.Tokens, err = goccl.Wrap[bf16](m.c, m.inbox.Tokens.Ptr(), m.inbox.Tokens.Len())
	succeeds(t, err)
}

// onEachPath runs body with a layer whose tokens go straight to their rows, through the stage, and through the mesh of a job of several nodes.
func onEachPath(t *testing.T, nodes ranktest.Job, capacity int, body func(*testing.T, *mixture)) {
	for name, j := range map[string]ranktest.Job{"direct": {Size: 3}, "staged": {Size: 3}, "mesh": nodes} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, j, func(t *testing.T, c *goccl.Comm) {
				m := newMixture(t, c, capacity)
				if name == "staged" {
					m.inOrdinaryMemory(t)
				}
				body(t, m)
			})
		})
	}
}

// draw returns a rank's input. Every fourth seed sends all tokens to one expert.
func draw(seed, rank int) (tokens []bf16, indices []int32, weights []float32) {
	random := rand.New(rand.NewPCG(uint64(seed), uint64(rank)))
	for range tokensOf(rank) {
		for range mixtureHidden {
			tokens = append(tokens, goccl.NewBFloat16(float32(random.IntN(63)+1)))
		}
		for k, expert := range random.Perm(max(mixtureExperts>>(seed%3), mixtureTopK))[:mixtureTopK] {
			if seed%4 == 0 && k == 1 {
				expert = seed % mixtureExperts
			} else if seed%4 == 0 || random.IntN(4) == 0 {
				expert = -1
			}
			indices, weights = append(indices, int32(expert)), append(weights, random.Float32())
		}
	}
	return tokens, indices, weights
}

func (m *mixture) fill(t *testing.T, seed int) {
	tokens, indices, weights := draw(seed, m.c.Rank())
	succeeds(t, cmp.Or(m.batch.Tokens.CopyFrom(tokens), m.batch.Indices.CopyFrom(indices), m.batch.Weights.CopyFrom(weights)))
}

func (m *mixture) combine() error {
	return experts.Combine(m.c, m.out, m.inbox.Tokens, m.batch.Route, mixtureHidden)
}

// verify checks the inbox, and that each token has come back once from each rank that it went to.
func (m *mixture) verify(t *testing.T, seed int) {
	me, local := m.c.Rank(), m.inbox.Counts.Len()
	var received, out []bf16
	sources, counts, rows, rowWeights := make([]int32, m.c.Size()), make([]int32, local), make([][]int32, local), make([][]float32, local)
	for rank := range m.c.Size() {
		tokens, indices, weights := draw(seed, rank)
		for token := range tokensOf(rank) {
			homes, row := map[int]bool{}, tokens[token*mixtureHidden:][:mixtureHidden]
			for i := token * mixtureTopK; i < (token+1)*mixtureTopK; i++ {
				if indices[i] < 0 {
					continue
				}
				home, e := int(indices[i])/local, int(indices[i])%local
				if homes[home] = true; home == me {
					counts[e]++
					rows[e], rowWeights[e] = append(rows[e], int32(len(received)/mixtureHidden)), append(rowWeights[e], weights[i])
				}
			}
			if homes[me] {
				received, sources[rank] = append(received, row...), sources[rank]+1
			}
			for i := 0; rank == me && i < len(row); i++ {
				out = append(out, goccl.NewBFloat16(row[i].Float32()*float32(len(homes))))
			}
		}
	}
	begins(t, seed, "Tokens", m.inbox.Tokens, received)
	begins(t, seed, "Sources", m.inbox.Sources, sources)
	begins(t, seed, "Counts", m.inbox.Counts, counts)
	begins(t, seed, "Rows", m.inbox.Rows, slices.Concat(rows...))
	begins(t, seed, "Weights", m.inbox.Weights, slices.Concat(rowWeights...))
	begins(t, seed, "the combined tokens", m.out, out)
}

func begins[T goccl.Element](t *testing.T, seed int, name string, b *goccl.Buffer[T], want []T) {
	t.Helper()
	if got := heldBy(t, b.Slice(0, len(want))); !slices.Equal(got, want) {
		t.Fatalf("seed %d: %s: got %v, want %v", seed, name, got[:min(len(got), 40)], want[:min(len(want), 40)])
	}
}

// mixOnce is a small case for any job.
func mixOnce(t *testing.T, c *goccl.Comm) {
	m := newMixture(t, c, mostTokens*c.Size())
	m.fill(t, 3)
	succeeds(t, cmp.Or(experts.Dispatch(c, m.inbox, m.batch), m.combine()))
	m.verify(t, 3)
}

func TestInferenceReplaysWithNewRouting(t *testing.T) {
	onEachPath(t, ranktest.Job{Size: 5, RanksPerNode: 3}, 5*mostTokens, func(t *testing.T, m *mixture) {
		c, replays := m.c, 1000
		if c.Group().NodeRanks() != c.Size() && testenv.LevelOf(t) < testenv.Long {
			replays = 50
		}
		mixOnce(t, c)
		barrier := func() error { return c.Group().Session().Barrier(t.Context()) }
		graph, err := c.Stream().Capture(func() error {
			return cmp.Or(experts.DispatchSend(c, m.inbox, m.batch), experts.DispatchWait(c, m.inbox, m.batch), m.combine())
		})
		succeeds(t, cmp.Or(err, barrier()))
		for seed := range replays {
			m.fill(t, seed)
			succeeds(t, cmp.Or(c.Stream().Replay(graph), c.Sync(t.Context())))
			m.verify(t, seed)
		}
		succeeds(t, cmp.Or(barrier(), graph.Close()))
	})
}

// The first size leaves room on the stage for fewer blocks than are asked for, and the second for none.
func TestInferenceTokensOfMegabytes(t *testing.T) {
	onBoth(t, ranktest.Job{Size: 2}, func(t *testing.T, c *goccl.Comm) {
		for _, hidden := range []int{3 << 19, 3<<20 + 8} {
			tokenOf := func(rank, times int) []bf16 {
				token := make([]bf16, hidden)
				for i := range token {
					token[i] = goccl.NewBFloat16(float32(times * ((i+rank)%61 + 1)))
				}
				return token
			}
			m := mixture{c: c, out: alloc[bf16](t, c, hidden), batch: experts.Batch[bf16]{
				Hidden: hidden, Experts: 2, TopK: 2, Tokens: filledWith(t, c, tokenOf(c.Rank(), 1)), Indices: filledWith(t, c, []int32{0, 1}),
				Weights: alloc[float32](t, c, 2), Route: alloc[int32](t, c, 2),
			}, inbox: experts.Inbox[bf16]{
				Tokens: alloc[bf16](t, c, 2*hidden), Sources: alloc[int32](t, c, 2), Counts: alloc[int32](t, c, 1), Rows: alloc[int32](t, c, 4), Weights: alloc[float32](t, c, 4),
			}}
			m.inOrdinaryMemory(t)
			blocks := goccl.WithTuning(algorithms.Tuning{Blocks: min(2, c.Group().MaxBlocks())})
			succeeds(t, cmp.Or(experts.Dispatch(c, m.inbox, m.batch, blocks), experts.Combine(c, m.out, m.inbox.Tokens, m.batch.Route, hidden, blocks)))
			begins(t, hidden, "Tokens", m.inbox.Tokens, slices.Concat(tokenOf(0, 1), tokenOf(1, 1)))
			begins(t, hidden, "the combined token", m.out, tokenOf(c.Rank(), 2))
		}
	})
}

// Every rank must get the error, and the memory after each of the inbox's lists must stay as it was.
func TestInferenceBadDataIsNamed(t *testing.T) {
	const room = 100
	dispatch := func(capacity int, last ...int32) func(*testing.T, *mixture) error {
		return func(t *testing.T, m *mixture) error {
			indices := slices.Repeat([]int32{-1, 4, -1}, tokensOf(m.c.Rank()))
			if m.c.Rank() == 2 {
				copy(indices[4*mixtureTopK:], last)
			}
			succeeds(t, cmp.Or(m.batch.Indices.CopyFrom(indices), m.c.Group().Session().Barrier(t.Context())))
			in := m.inbox
			in.Tokens, in.Rows, in.Weights = in.Tokens.Slice(0, capacity*mixtureHidden), in.Rows.Slice(0, capacity*mixtureTopK), in.Weights.Slice(0, capacity*mixtureTopK)
			return experts.Dispatch(m.c, in, m.batch)
		}
	}
	uneven := func(counts ...int32) func(*testing.T, *mixture) error {
		return func(t *testing.T, m *mixture) error {
			mine := []int32{1, 1, 1}
			if m.c.Rank() == 2 {
				mine = counts
			}
			src, srcCounts := alloc[int32](t, m.c, 20), filledWith(t, m.c, mine)
			return experts.AllToAll(m.c, m.inbox.Rows.Slice(0, 10), src, m.inbox.Sources, srcCounts)
		}
	}
	for _, bad := range []struct {
		name, want string
		call       func(*testing.T, *mixture) error
	}{
		{"high", "token 4 of rank 2 has an expert's index", dispatch(42, 0, mixtureExperts)},
		{"negative", "token 4 of rank 2 has an expert's index", dispatch(42, -2)},
		{"repeated", "token 4 of rank 2 has an expert's index", dispatch(42, 4)},
		{"full", "token 4 of rank 2 does not fit in the inbox of rank 1", dispatch(41)},
		{"route", "token 3 of rank 2 has a route", func(t *testing.T, m *mixture) error {
			route := slices.Repeat([]int32{-1}, m.batch.Route.Len())
			if m.c.Rank() == 2 {
				route[3*mixtureTopK] = 1 << 30
			}
			succeeds(t, m.batch.Route.CopyFrom(route))
			return m.combine()
		}},
		{"zeros", "of rank 2 has a route", func(t *testing.T, m *mixture) error {
			link := []int32{-1, -1, 0}[m.c.Rank()]
			succeeds(t, m.batch.Route.CopyFrom(slices.Repeat([]int32{link}, m.batch.Route.Len())))
			return m.combine()
		}},
		{"short", "token 0 of rank 2 has a route", func(t *testing.T, m *mixture) error {
			succeeds(t, m.batch.Route.CopyFrom(slices.Repeat([]int32{0, -1, -1}, tokensOf(m.c.Rank()))))
			if m.c.Rank() == 2 { // so that five tokens' routes look like one's
				m.out = m.out.Slice(0, mixtureHidden)
			}
			return m.combine()
		}},
		{"count", "rank 2's count for rank 1 is negative", uneven(1, -1, 1)},
		{"src", "rank 2's count for rank 2 is negative, or runs past", uneven(7, 7, 7)},
		{"dst", "what rank 2 sends to rank 0 runs past the end of dst", uneven(9, 1, 1)},
	} {
		t.Run(bad.name, func(t *testing.T) {
			onEachPath(t, ranktest.Job{Size: 3, RanksPerNode: 2}, room, func(t *testing.T, m *mixture) {
				c := m.c
				guard, rowGuard := slices.Repeat([]bf16{7}, room*mixtureHidden), slices.Repeat([]int32{-7}, room*mixtureTopK)
				succeeds(t, cmp.Or(m.inbox.Tokens.CopyFrom(guard), m.inbox.Rows.CopyFrom(rowGuard)))
				err := cmp.Or(bad.call(t, m), goccl.Barrier(c), c.Sync(t.Context()))
				if says(t, err, bad.want); !errors.Is(err, goccl.ErrAborted) {
					t.Errorf("%v is not an abort", err)
				}
				tail, rowTail := make([]byte, 2*(room-41)*mixtureHidden), make([]byte, 4*(room-42)*mixtureTopK)
				succeeds(t, cmp.Or(c.Device().Read(tail, m.inbox.Tokens.Ptr()+2*41*mixtureHidden), c.Device().Read(rowTail, m.inbox.Rows.Ptr()+4*42*mixtureTopK)))
				if !slices.Equal(tail, slices.Repeat([]byte{7, 0}, len(tail)/2)) || slices.Min(rowTail) < 0xf9 {
					t.Error("the call wrote past the inbox")
				}
			})
		})
	}
}

func TestInferenceExpertsRefusals(t *testing.T) {
	onRanks(t, 1, func(c *goccl.Comm) {
		good := newMixture(t, c, mostTokens)
		for want, spoil := range map[string]func(*mixture){
			"Hidden is 0":                   func(m *mixture) { m.batch.Hidden = 0 },
			"whole rows of 95":              func(m *mixture) { m.batch.Hidden-- },
			"Experts is 2000":               func(m *mixture) { m.batch.Experts = 2000 },
			"TopK is 33":                    func(m *mixture) { m.batch.TopK = 33 },
			"Inbox.Counts is 1 × int32":     func(m *mixture) { m.inbox.Counts = m.inbox.Sources },
			"Batch.Route overlaps its Batc": func(m *mixture) { m.batch.Route = m.batch.Indices },
			"nil":                           func(m *mixture) { m.batch.Scales = m.batch.Weights },
		} {
			m := *good
			spoil(&m)
			says(t, experts.Dispatch(c, m.inbox, m.batch), want)
		}
		says(t, experts.Dispatch(c, experts.Inbox[bf16]{}, experts.Batch[bf16]{}), "nil")
		says(t, experts.Combine(c, good.out, good.inbox.Tokens, good.batch.Route.Slice(0, 5), mixtureHidden), "route is 5 × int32")
	})
}

// The stand-in runs nothing, but holds the shapes and arguments of every launch to the real cubins.
func TestInferenceOnAStandIn(t *testing.T) {
	testenv.NeedLevel(t, testenv.Long) // it compiles for half a minute
	ranktest.OnStandIn(t, func(_ *fakecuda.Machine, c *goccl.Comm) {
		m, big := newMixture(t, c, mostTokens*c.Size()), alloc[bf16](t, c, 3<<16)
		norm := func(n int, opts ...goccl.Option) error {
			return fused.AllReduceRMSNorm(c, fused.Norm[bf16]{Out: big.Slice(0, n), Src: big.Slice(0, n), Residual: big.Slice(n, 2*n), Weight: big.Slice(2*n, 2*n+64)}, opts...)
		}
		succeeds(t, cmp.Or(norm(64), norm(1<<16), norm(64, goccl.WithAlgorithm("mesh")), fused.QuantizedAllReduce(c, big, big, fused.Int4),
			experts.DispatchWait(c, m.inbox, m.batch), experts.AllToAll(c, big, m.out, m.inbox.Sources, m.inbox.Rows.Slice(0, c.Size()))))
		succeeds(t, cmp.Or(experts.Dispatch(c, m.inbox, m.batch), m.combine()))
		m.inOrdinaryMemory(t)
		succeeds(t, cmp.Or(experts.Dispatch(c, m.inbox, m.batch), m.combine()))
	})
}

func TestInferenceCallsAllocateNothing(t *testing.T) {
	c := alone(t)
	m := newMixture(t, c, mostTokens)
	m.fill(t, 1)
	norm := fused.Norm[bf16]{Out: m.out, Src: m.out, Residual: m.inbox.Tokens, Weight: m.batch.Tokens.Slice(0, mixtureHidden)}
	counts := filledWith(t, c, []int32{5})
	calls := func() {
		succeeds(t, cmp.Or(experts.Dispatch(c, m.inbox, m.batch), m.combine(), experts.AllToAll(c, m.out, m.inbox.Tokens, m.inbox.Sources, counts),
			fused.AllReduceRMSNorm(c, norm), fused.QuantizedAllReduce(c, m.out, m.out, fused.Int8)))
	}
	for _, memory := range []string{"symmetric", "ordinary"} {
		calls()
		if n := testing.AllocsPerRun(50, calls); n != 0 {
			t.Errorf("five prepared calls on %s memory make %v allocations", memory, n)
		}
		m.inOrdinaryMemory(t)
	}
}
