package api

import (
	"slices"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/jit"
)

var sharingModes = []ranktest.Mode{ranktest.Host, ranktest.HostProcesses, ranktest.GPU, ranktest.GPUProcesses}

// segment returns memory that a rank has made by itself, of this many of the smallest segments.
func segment(r *ranktest.Rank, units int) uintptr {
	s := device.Segment{Size: units * r.Device().Info().Granularity}
	var err error
	s.File, err = r.Device().NewSegment(s.Size)
	r.OK(err)
	defer s.File.Close()
	mapping, err := r.Device().MapSegments([]device.Segment{s})
	r.OK(err)
	return mapping.Ptr
}

// sumInto fills one view of some memory, all-reduces another, and checks the first.
func sumInto(r *ranktest.Rank, seen, used *goccl.Buffer[float32], sum func() error) {
	r.OK(seen.CopyFrom(slices.Repeat([]float32{float32(r.Rank() + 1)}, seen.Len())))
	if sum == nil {
		sum = func() error { return goccl.AllReduce(r.Comm, used, used, goccl.Sum) }
	}
	r.OK(sum())
	got := make([]float32, seen.Len())
	r.OK(seen.CopyTo(got))
	if want := float32(r.Size() * (r.Size() + 1) / 2); slices.Min(got) != want || slices.Max(got) != want {
		r.Fatalf("the sums are %v to %v; want %v", slices.Min(got), slices.Max(got), want)
	}
}

func TestAdoptedMemoryIsSymmetric(t *testing.T) {
	const start, n = 512, 1 << 18
	for _, job := range []ranktest.Job{{Size: 2}, {Size: 4, RanksPerNode: 2}} {
		job.Run(t, sharingModes, jit.Source{}, func(r *ranktest.Rank) {
			units := 8*n/r.Device().Info().Granularity + 1
			own, before := segment(r, units), r.Allocated()
			r.Refused(errorOf(r.Adopt(r.Ctx, channel.Region{Ptr: own + uintptr(r.Rank()*256), Size: 256})), "use the same on all")
			r.Refused(errorOf(r.Adopt(r.Ctx, channel.Region{Ptr: segment(r, 1+r.Rank()), Size: 256})), "use the same on all")
			r.Refused(errorOf(r.Adopt(r.Ctx, channel.Region{Ptr: own, Size: min(r.Rank(), 1)})), "no memory to share")

			s, err := r.Adopt(r.Ctx, channel.Region{Ptr: own + start, Size: 4*n + 256})
			if r.OK(err); r.Allocated() != before {
				r.Fatalf("the program's memory is counted as the group's")
			}
			used, err := goccl.WrapSymmetric[float32](r.Comm, s, 256, n)
			r.OK(err)
			seen, err := goccl.Wrap[float32](r.Comm, own+start+256, n)
			r.OK(err)
			peer, err := used.Peer(r.Rank() ^ 1)
			r.OK(err)
			r.OK(seen.Slice(0, 1).CopyFrom([]float32{float32(r.Rank())}))
			r.Meet()
			var first [1]float32
			if r.OK(peer.Slice(0, 1).CopyTo(first[:])); first[0] != float32(r.Rank()^1) {
				r.Fatalf("the peer's copy holds %v", first[0])
			}
			r.Meet()
			sumInto(r, seen, used, nil)

			r.Refused(errorOf(goccl.WrapSymmetric[float32](r.Comm, s, 260, n)), "inside the memory")
			r.Refused(errorOf(goccl.WrapSymmetric[float32](r.Comm, s, 2, 1)), "aligned")
			r.Refused(used.Free(), "view")
			r.OK(s.Free())
			r.Refused(errorOf(goccl.WrapSymmetric[float32](r.Comm, s, 0, 1)), "freed")
			if fresh := alloc[float32](t, r.Comm, 1); fresh.Ptr() == s.Ptr() {
				r.Fatalf("the heap has handed out the program's memory")
			}
			sumInto(r, seen, seen, nil)
		})
	}
}

func TestSuspendKeepsContentsAndGraphs(t *testing.T) {
	for _, job := range []ranktest.Job{{Size: 2}, {Size: 4, RanksPerNode: 2}} {
		job.Run(t, sharingModes, jit.Source{}, func(r *ranktest.Rank) {
			const n = 1 << 18
			x, err := goccl.Wrap[float32](r.Comm, r.Plain(4*n).Ptr, n)
			r.OK(err)
			kept, small := alloc[uint64](t, r.Comm, 50), x.Slice(0, 100)
			r.Write(kept.Ptr(), ranktest.Pattern(r.Rank(), 50)...)
			sumInto(r, x, x, nil)
			sumInto(r, small, small, nil)
			graph, err := r.Stream().Capture(func() error { return goccl.AllReduce(r.Comm, x, x, goccl.Sum) })
			r.OK(err)
			for range 2 {
				r.OK(r.Suspend(r.Ctx))
				r.OK(r.Suspend(r.Ctx))
				if r.Suspendable() == 0 || r.Device().CheckRange(kept.Ptr(), 8) == nil {
					r.Fatalf("no memory was given back")
				}
				r.Refused(goccl.AllReduce(r.Comm, x, x, goccl.Sum), "suspended")
				r.Refused(goccl.Exchange(r.Comm, []goccl.Transfer{goccl.SendTo(kept, r.Rank()^1), goccl.RecvFrom(kept, r.Rank()^1)}), "suspended")
				r.Refused(errorOf(goccl.Alloc[int8](r.Comm, 1)), "suspended")
				r.OK(r.Resume(r.Ctx))
				r.Want(kept.Ptr(), ranktest.Pattern(r.Rank(), 50)...)
				sumInto(r, x, x, func() error { return r.Stream().Replay(graph) })
				sumInto(r, small, small, nil)
			}
			r.OK(r.Suspend(r.Ctx)) // it closes in this state
		})
	}
}

func TestSuspendRefusesOpenChannels(t *testing.T) {
	onRanks(t, 2, func(c *goccl.Comm) {
		s, err := c.Group().Alloc(t.Context(), 256)
		succeeds(t, err)
		_, err = c.Group().MemoryChannels(t.Context(), []int{1 - c.Rank()}, channel.Memory{Data: s.Region()})
		succeeds(t, err)
		says(t, c.Group().Suspend(t.Context()), "close them first")
	})
}
