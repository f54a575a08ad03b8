package goccl_test

import (
	"errors"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/sendrecv"
)

// shrink gives a mesh the layout of the largest jobs. Whoever asks for its name later gets it.
func shrink(t *testing.T, c *goccl.Comm, spec channel.MeshSpec) {
	t.Helper()
	for spec.Bytes = spec.Spare; ; spec.Bytes += 16 {
		if _, capacity := spec.Fit(c.Group().Topology(), c.Device().Info().Kind); capacity > 0 {
			break
		}
	}
	mesh, err := c.Group().Mesh(spec)
	if succeeds(t, err); mesh.Capacity() != 64 {
		t.Fatalf("the smallest messages have %d bytes", mesh.Capacity())
	}
}

func TestTheSmallestSlotsCarryEveryCall(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) {
		shrink(t, c, channel.MeshSpec{Name: "routed"})
		shrink(t, c, sendrecv.Spec(c.Group().Topology()))
		for _, n := range []int{1, 211} {
			everyCollective(t, c, n)
			shift(t, c, n)
		}
	}, job(3, 2), checking(job(3, 2)))
}

// Each rank has room for its two neighbours alone, as it has for only some ranks of a huge job.
func TestAPeerTooManyIsRefusedBeforeLaunch(t *testing.T) {
	onJobs(t, func(t *testing.T, c *goccl.Comm) {
		spec := sendrecv.Spec(c.Group().Topology())
		spec.Peers = 2
		shrink(t, c, spec)
		shift(t, c, 100)
		err := goccl.Send(c, alloc[int32](t, c, 1), (c.Rank()+2)%c.Size())
		if says(t, err, "room for 2 peers", "Split"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%v is no refusal", err)
		}
		shift(t, c, 100)
	}, job(5, 2))
}
