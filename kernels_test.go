package goccl_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/builtin"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/internal/testing/reference"
	"github.com/goccl/goccl/internal/testing/testenv"
	"github.com/goccl/goccl/jit"
)

var hostAndGPU = []ranktest.Mode{ranktest.Host, ranktest.GPU}

// twin returns another communicator of the same ranks.
func twin(t *testing.T, c *goccl.Comm, mode builtin.Mode) *goccl.Comm {
	t.Helper()
	other, err := c.Split(t.Context(), 0, c.Rank())
	succeeds(t, err)
	goccl.SetKernels(other, mode)
	return other
}

// trial is a call on memory that is given as bytes.
type trial struct {
	algorithms.Algorithm
	op        goccl.Op
	count     int // of a share
	symmetric bool
	skew      int // elements ahead of each buffer
}

// run makes the call, and returns all of dst with the elements around it.
func run[T goccl.Element](t *testing.T, c *goccl.Comm, k trial, fill func([]byte)) []byte {
	t.Helper()
	size, all := goccl.TypeOf[T]().Size(), k.count
	if id := k.Collective(); id != algorithms.AllReduce && !id.Rooted() {
		all *= c.Size()
	}
	room := (k.skew + all + 64) &^ 63
	memory := make([]byte, 2*room*size)
	fill(memory[(room+k.skew)*size:][:all*size])
	whole := alloc[T](t, c, 2*room)
	defer func() { succeeds(t, whole.Free()) }()
	b, err := whole, c.Device().Write(whole.Ptr(), memory)
	if succeeds(t, err); !k.symmetric {
		b, err = goccl.Wrap[T](c, whole.Ptr(), whole.Len())
		succeeds(t, err)
	}
	dst, src, with := b.Slice(k.skew, k.skew+all), b.Slice(room+k.skew, room+k.skew+all), goccl.WithAlgorithm(k.Name())
	switch k.Collective() {
	case algorithms.AllReduce:
		err = goccl.AllReduce(c, dst, src, k.op, with)
	case algorithms.ReduceScatter:
		err = goccl.ReduceScatter(c, dst.Slice(0, k.count), src, k.op, with)
	case algorithms.Reduce:
		err = goccl.Reduce(c, dst, src, k.op, 1, with)
	case algorithms.AllGather:
		err = goccl.AllGather(c, dst, src.Slice(0, k.count), with)
	case algorithms.Broadcast:
		err = goccl.Broadcast(c, dst, src, 1, with)
	case algorithms.AllToAll:
		err = goccl.AllToAll(c, dst, src, with)
	case algorithms.Barrier:
		err = goccl.Barrier(c, with)
	}
	succeeds(t, errors.Join(err, c.Sync(t.Context()), c.Device().Read(memory, whole.Ptr())))
	return memory[:room*size]
}

var runOf = [...]func(*testing.T, *goccl.Comm, trial, func([]byte)) []byte{
	run[int8], run[uint8], run[int32], run[uint32], run[int64], run[uint64], run[goccl.Float16], run[float32], run[float64], run[goccl.BFloat16],
	run[goccl.Float8E4M3], run[goccl.Float8E5M2],
}

// The special kernels are held to the same reference, and all give one NaN.
func TestGeneralKernelsReduceEveryKind(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	const ranks, count = 3, 301
	ranktest.Job{Size: ranks}.Configs(t, hostAndGPU, func(t *testing.T, cfg goccl.Config) {
		c, err := goccl.Init(t.Context(), cfg)
		succeeds(t, err)
		defer c.Close()
		goccl.SetKernels(c, builtin.General)
		for n := range 2 * len(runOf) * 5 * 2 { // algorithms, types, ops and patterns
			kind := algorithms.Kind{Type: algorithms.Type(n / 2 % len(runOf)), Op: goccl.Op(n / 2 / len(runOf) % 5)}
			a, err := algorithms.Lookup(algorithms.AllReduce, []string{"oneshot", "nvls"}[n/(2*len(runOf)*5)])
			if succeeds(t, err); a.Check(c.Group(), kind) != nil {
				continue
			}
			data, size := reference.Data{Kind: kind, Pattern: reference.Special + reference.Pattern(n%2), Ranks: ranks, Seed: uint64(n)}, kind.Type.Size()
			out := runOf[kind.Type](t, c, trial{Algorithm: a, op: kind.Op, count: count, symmetric: n%2 == 0}, func(src []byte) {
				for i := range count {
					copy(src[i*size:][:size], binary.LittleEndian.AppendUint64(nil, data.At(c.Rank(), i)))
				}
			})
			for i := range count {
				var word [8]byte
				copy(word[:], out[i*size:][:size])
				got, terms := binary.LittleEndian.Uint64(word[:]), []uint64{data.At(0, i), data.At(1, i), data.At(2, i)}
				theNaN := ^uint64(0) >> (65 - 8*size)
				if want := reference.Reduce(kind, terms); !reference.Accepts(kind, terms, got, true) || got != want && got != theNaN {
					t.Errorf("%s: %v of %v %#x is %#x, want %#x", a.Name(), kind.Op, kind.Type, terms, got, want)
					break
				}
			}
		}
	})
}

// Every node, and every place across nodes, has both sorts, so each reads what the other wrote.
func TestGeneralKernelsMixWithSpecialOnes(t *testing.T) {
	testenv.NeedLevel(t, testenv.CI)
	for _, job := range []ranktest.Job{{Size: 4}, {Size: 4, RanksPerNode: 2}} {
		job.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
			special := r.Comm
			goccl.SetKernels(special, builtin.Special)
			mixed := twin(t, special, []builtin.Mode{builtin.General, builtin.Special, builtin.Special, builtin.General}[r.Rank()])
			defer mixed.Close()
			chosen := automatic(r)
			kinds := []algorithms.Kind{{Type: algorithms.Float32}, {Type: algorithms.BFloat16}}
			if r.OnGPU() || testenv.LevelOf(t) >= testenv.Long {
				kinds = append(kinds, algorithms.Kind{Type: algorithms.Float8E4M3})
			}
			for _, kind := range kinds {
				buildSpecial(r, chosen, kind)
				for _, a := range chosen {
					trials := []trial{{a, kind.Op, 5, true, 0}, {a, kind.Op, 4099, false, 1}, {a, kind.Op, 1 << 15, true, 0}}
					if r.OnGPU() { // for several rounds, and for the kernels that deal tiles out
						trials = append(trials, trial{a, kind.Op, 1 << 22, kind.Type == algorithms.Float32, 0})
					}
					for _, k := range trials {
						fill := func(src []byte) { _, _ = rand.NewChaCha8([32]byte{byte(r.Rank())}).Read(src) } // never fails
						if !bytes.Equal(runOf[kind.Type](t, mixed, k, fill), runOf[kind.Type](t, special, k, fill)) {
							r.Fatalf("%v by %s of %d × %v differs from that of the special kernels", a.Collective(), a.Name(), k.count, kind.Type)
						}
					}
				}
			}
		})
	}
}

// automatic returns the algorithms that the automatic choice has for a job of one node, or of several.
func automatic(r *ranktest.Rank) (chosen []algorithms.Algorithm) {
	for id := range algorithms.Barrier + 1 {
		for _, a := range algorithms.All(id) {
			if traits := algorithms.TraitsOf(a); !traits.Switch && traits.OneNode == (r.NodeRanks() == r.Size()) {
				chosen = append(chosen, a)
			}
		}
	}
	return chosen
}

// buildSpecial builds side by side what calls would build in turn.
func buildSpecial(r *ranktest.Rank, chosen []algorithms.Algorithm, kind algorithms.Kind) {
	var builds errgroup.Group
	for _, a := range chosen {
		if a.Collective() != algorithms.Barrier {
			builds.Go(func() error {
				_, err := r.Build(r.Ctx, a.(algorithms.Sourcer).Source(kind, r.Device().Info().Target, r.NodeRanks()))
				return err
			})
		}
	}
	r.OK(builds.Wait())
}

func TestCallsChangeOverToSpecialKernels(t *testing.T) {
	ranktest.Job{Size: 2}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
		goccl.SetKernels(r.Comm, builtin.Auto)
		if r.Meet(); r.Rank() == 0 { // so that the first call finds no special kernel
			t.Setenv("GOCCL_CACHE_DIR", t.TempDir())
		}
		r.Meet()
		b, packet := alloc[int64](t, r.Comm, 64), goccl.WithAlgorithm("packet")
		values := slices.Repeat([]int64{-3}, b.Len())
		square := func() error { return goccl.AllReduce(r.Comm, b.Slice(0, 5), b.Slice(0, 5), goccl.Prod, packet) }
		r.OK(errors.Join(b.CopyFrom(values), square(), goccl.Prepare[int64](r.Comm, goccl.Prod, packet), square(), b.CopyTo(values)))
		if want := slices.Concat(slices.Repeat([]int64{81}, 5), slices.Repeat([]int64{-3}, 59)); !slices.Equal(values, want) {
			r.Fatalf("got %v, want %v", values, want)
		}
	})
}

// The sender needs the all-reduce's result, so an all-reduce that waits for the receive never ends.
func TestFirstCallPassesAPendingReceive(t *testing.T) {
	for _, job := range []ranktest.Job{{Size: 2}, {Size: 2, RanksPerNode: 1}} {
		job.Run(t, append(hostAndGPU, ranktest.GPUProcesses), jit.Source{}, func(r *ranktest.Rank) {
			other := twin(t, r.Comm, builtin.Auto)
			defer other.Close()
			defer time.AfterFunc(30*time.Second, func() { other.Abort(errors.New("the first call waits")) }).Stop()
			sums, message := alloc[float32](t, r.Comm, 1), alloc[float32](t, other, 1)
			got := []float32{float32(3 + r.Rank())}
			r.OK(errors.Join(sums.CopyFrom(got), goccl.PrepareTransfers(other, 1-r.Rank())))
			if r.Rank() == 0 {
				r.OK(goccl.Recv(other, message, 1))
			}
			r.OK(errors.Join(goccl.AllReduce(r.Comm, sums, sums, goccl.Sum), sums.CopyTo(got)))
			if r.Rank() == 1 {
				r.OK(errors.Join(message.CopyFrom(got), goccl.Send(other, message, 0)))
			}
			if r.OK(message.CopyTo(got)); got[0] != 7 {
				r.Fatalf("the message is %v, want 7", got[0])
			}
		})
	}
}

func alloc[T goccl.Element](t *testing.T, c *goccl.Comm, n int) *goccl.Buffer[T] {
	t.Helper()
	b, err := goccl.Alloc[T](c, n)
	succeeds(t, err)
	return b
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
