package api

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/check"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/fused"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/internal/inference/oracle"
	"github.com/goccl/goccl/internal/testing/fakecuda"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/internal/testing/testenv"
)

// Across nodes the first half has done all the work, and yet the second is a call that ranks must agree on.
func TestInferenceWaitsThatDifferAreAMismatch(t *testing.T) {
	for _, j := range []ranktest.Job{{Size: 2}, {Size: 2, RanksPerNode: 1}} {
		onBoth(t, j, func(t *testing.T, c *goccl.Comm) {
			m := newMixture(t, c, mostTokens)
			m.fill(t, 1)
			succeeds(t, cmp.Or(experts.DispatchSend(c, m.inbox, m.batch), c.Sync(t.Context()), c.Group().Session().Barrier(t.Context())))
			err := cmp.Or(experts.DispatchWait(c, m.inbox, m.batch, goccl.WithTag(uint16(c.Rank()))), c.Sync(t.Context()))
			if !errors.Is(err, goccl.ErrMismatch) {
				t.Errorf("rank %d got %v; want a mismatch", c.Rank(), err)
			}
		})
	}
}

func TestInferenceCallsInAnyOrder(t *testing.T) {
	jobs, modes, bursts := []ranktest.Job{{Size: 2}, {Size: 3}, {Size: 5, RanksPerNode: 3}}, []ranktest.Mode{ranktest.Checking, ranktest.GPU}, 2
	if testenv.LevelOf(t) >= testenv.Long {
		modes, bursts = append(modes, ranktest.Host, ranktest.Mode{Device: "host:race"}), 6
	}
	for _, j := range jobs {
		onModes(t, j, modes, func(t *testing.T, c *goccl.Comm) { callInAnyOrder(t, c, bursts) })
	}
}

// A rank that is in place has no use for spare blocks. It must still launch them: when the packets' flags
// wrap, each block meets the one of its number on every rank.
func TestInferenceNormWrapsWithOneRankInPlace(t *testing.T) {
	const hidden = 8192
	onModes(t, ranktest.Job{Size: 3}, []ranktest.Mode{ranktest.Checking, ranktest.GPU}, func(t *testing.T, c *goccl.Comm) {
		term := normals(c.Rank(), hidden)
		n := fused.Norm[bf16]{Out: alloc[bf16](t, c, hidden), Src: filledWith(t, c, term), ResidualOut: alloc[bf16](t, c, hidden),
			Residual: filledWith(t, c, normals(-1, hidden)), Weight: filledWith(t, c, normals(-2, hidden))}
		succeeds(t, fused.AllReduceRMSNorm(c, n, goccl.WithAlgorithm("staged")))
		want := heldBy(t, n.Out)
		if c.Rank() == 1 {
			n.Out = n.Src
		}
		succeeds(t, c.Group().WrapAfter(t.Context(), 2, 2))
		for call := range 4 {
			succeeds(t, cmp.Or(n.Out.CopyFrom(make([]bf16, hidden)), n.Src.CopyFrom(term), fused.AllReduceRMSNorm(c, n, goccl.WithTuning(algorithms.Tuning{Blocks: 3}))))
			if !slices.Equal(heldBy(t, n.Out), want) {
				t.Errorf("rank %d, call %d: the output differs from that of staged", c.Rank(), call)
			}
		}
	})
}

// The stand-in runs the kernels with a GPU's vectors, warps, blocks and unrolled loops, which the host device does not have.
func TestInferenceWithAGPUsLayouts(t *testing.T) {
	testenv.NeedLevel(t, testenv.Long)
	fakecuda.Run(t, fakecuda.Config{GPUs: 9, Running: true}, func(*fakecuda.Machine) {
		for _, j := range []ranktest.Job{{Size: 2}, {Size: 4}, {Size: 9}, {Size: 3, RanksPerNode: 2}} {
			cfg := goccl.Config{Size: j.Size, RanksPerNode: j.RanksPerNode, Device: "cuda", Net: "tcp", TuningFile: "off"}
			succeeds(t, goccl.Run(t.Context(), cfg, func(c *goccl.Comm) error { callInAnyOrder(t, c, 2); return nil }))
			if j.RanksPerNode != 0 {
				succeeds(t, goccl.Run(t.Context(), cfg, func(c *goccl.Comm) error { callWithShortMessages(t, c); return nil }))
			}
		}
	})
}

// callInAnyOrder queues calls of every kind, size and tuning together, while one rank or another falls behind
// and the counters wrap. They share the mailbox, the stage and the mesh.
func callInAnyOrder(t *testing.T, c *goccl.Comm, bursts int) {
	b := newBurst(t, c)
	for seed := range bursts {
		succeeds(t, c.Group().WrapAfter(t.Context(), burstCalls/2, 3))
		b.run(t, seed, func(r *rand.Rand) (algorithms.Collective, check.Case) {
			id := []algorithms.Collective{fused.RMSNormCollective, fused.RMSNormCollective, fused.QuantizedCollective,
				experts.DispatchCollective, experts.CombineCollective, experts.AllToAllCollective}[r.IntN(6)]
			params := map[string]float64{"hidden": []float64{2048, 8192, 8200, 8204}[r.IntN(4)], "tokens": []float64{1, 1, 2, 11}[r.IntN(4)]}
			switch {
			case r.IntN(2) == 0: // the suite's shapes
				return id, check.Case{Count: r.IntN(20_000) >> (r.IntN(4) * 5)}
			case id != fused.RMSNormCollective: // a model's
				params["hidden"], params["experts"], params["topk"] = 1024, 256, 8
			}
			return id, check.Case{Count: 20_000, Params: params}
		})
	}
}

func TestInferenceTokensAndCountsLongerThanAMessage(t *testing.T) {
	modes := []ranktest.Mode{ranktest.Checking, ranktest.GPU}
	if testenv.LevelOf(t) >= testenv.Long {
		modes = append(modes, ranktest.Mode{Device: "host:race"})
	}
	onModes(t, ranktest.Job{Size: 5, RanksPerNode: 3}, modes, callWithShortMessages)
}

// A job of hundreds of ranks has short messages. Here a few get them, since the first mesh of a name stands.
func callWithShortMessages(t *testing.T, c *goccl.Comm) {
	spec := kit.MeshSpec(c.Group())
	spec.Bytes, spec.Lanes = 0, 2
	for capacity := 0; capacity < 512; {
		spec.Bytes += 1 << 10
		_, capacity = spec.Fit(c.Group().Topology(), c.Device().Info().Kind)
	}
	mesh, err := c.Group().Mesh(spec)
	succeeds(t, err)
	newBurst(t, c).run(t, 0, func(r *rand.Rand) (algorithms.Collective, check.Case) {
		return []algorithms.Collective{experts.DispatchCollective, experts.CombineCollective}[r.IntN(2)], check.Case{Params: map[string]float64{
			"hidden": []float64{250, 768, 1501}[r.IntN(3)], "tokens": float64(r.IntN(4)), "experts": 260, "topk": 3,
		}}
	})
	if mesh.Seat((c.Rank()+1)%c.Size()) < 0 {
		t.Error("the calls used another mesh")
	}
}

const burstCalls, burstBuffers, burstRoom = 24, 11, 256 << 10

// burst has room for each buffer of some calls.
type burst struct {
	c      *goccl.Comm
	memory *channel.Symmetric
}

func newBurst(t *testing.T, c *goccl.Comm) burst {
	memory, err := c.Group().Alloc(t.Context(), burstCalls*burstBuffers*burstRoom)
	succeeds(t, err)
	return burst{c, memory}
}

// run queues the calls that pick draws, and checks them once all have ended.
func (b burst) run(t *testing.T, seed int, pick func(*rand.Rand) (algorithms.Collective, check.Case)) {
	var calls []func() error
	var checks []func()
	shared, own := rand.New(rand.NewPCG(uint64(seed), 0)), rand.New(rand.NewPCG(uint64(seed), uint64(1+b.c.Rank())))
	for n := range burstCalls {
		id, k := pick(shared)
		call := goccl.Call[bf16]
		if k.Type = algorithms.BFloat16; id == experts.DispatchCollective && shared.IntN(2) == 0 {
			k.Type, call = algorithms.Float8E4M3, goccl.Call[goccl.Float8E4M3]
		}
		k.Rank, k.Ranks, k.Seed = b.c.Rank(), b.c.Size(), shared.Uint64()
		e, err := oracle.References[id].Make(k)
		succeeds(t, err)
		// Each rank is in place and aligned, or not, by itself. So ranks launch different kernels and arguments.
		symmetric, inPlace, skew := shared.IntN(2) == 0, own.IntN(2) == 0 && oracle.References[id].InPlace, own.IntN(4)/3
		tuning := goccl.WithTuning(algorithms.Tuning{Blocks: min(shared.IntN(7), b.c.Group().MaxBlocks()), Depth: shared.IntN(3)})
		args := goccl.Args{Count: e.Count, Ints: e.Ints, Floats: e.Floats}
		for i, d := range e.Buffers {
			offset := (n*burstBuffers + i) * burstRoom
			if inPlace && i == 0 {
				offset += burstRoom
			}
			if !symmetric {
				offset += skew * d.Type.Size()
			}
			args.Buffers = append(args.Buffers, b.buffer(t, d, offset, symmetric))
			if name := fmt.Sprintf("seed %d, call %d, %v%v of %d: buffer %d", seed, n, id, e.Ints, e.Count, i); !inPlace || i != 1 {
				checks = append(checks, func() { b.check(t, name, d, offset) })
			}
		}
		late := shared.IntN(4*b.c.Size()) == b.c.Rank()
		calls = append(calls, func() error {
			if late {
				time.Sleep(3 * time.Millisecond)
			}
			return call(b.c, id, args, tuning)
		})
	}
	for _, call := range calls {
		succeeds(t, call())
	}
	succeeds(t, b.c.Sync(t.Context()))
	for _, check := range checks {
		check()
	}
	succeeds(t, b.c.Group().Session().Barrier(t.Context()))
}

// buffer fills some of the memory, and returns it as a symmetric buffer or an ordinary one.
func (b burst) buffer(t *testing.T, d check.Data, offset int, symmetric bool) goccl.AnyBuffer {
	if len(d.Before)+8 > burstRoom {
		t.Fatalf("a buffer of %d bytes needs more room", len(d.Before))
	}
	succeeds(t, b.c.Device().Write(b.memory.Ptr()+uintptr(offset), d.Before))
	return map[algorithms.Type]func(*testing.T, burst, int, int, bool) goccl.AnyBuffer{
		algorithms.BFloat16: viewOf[bf16], algorithms.Float8E4M3: viewOf[goccl.Float8E4M3], algorithms.Float32: viewOf[float32], algorithms.Int32: viewOf[int32],
	}[d.Type](t, b, offset, d.Len(), symmetric)
}

func viewOf[T goccl.Element](t *testing.T, b burst, offset, n int, symmetric bool) goccl.AnyBuffer {
	view, err := goccl.WrapSymmetric[T](b.c, b.memory, offset, n)
	if succeeds(t, err); !symmetric {
		view, err = goccl.Wrap[T](b.c, view.Ptr(), n)
		succeeds(t, err)
	}
	return view
}

func (b burst) check(t *testing.T, name string, d check.Data, offset int) {
	got := make([]byte, len(d.Before))
	succeeds(t, b.c.Device().Read(got, b.memory.Ptr()+uintptr(offset)))
	if wrong, first := d.Wrong(got); wrong != 0 {
		t.Errorf("rank %d, %s has %d wrong elements, from %d on", b.c.Rank(), name, wrong, first)
	}
}
