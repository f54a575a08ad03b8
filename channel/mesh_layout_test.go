package channel

import (
	"fmt"
	"testing"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/transport"
)

func TestMeshPartsLieApartInJobsOfAnySize(t *testing.T) {
	for _, ranks := range []int{1, 2, 3, 24, 64, 65, 1024, 1025, 3073, 11_901, 11_902, 40_000, 1 << 16} {
		for _, perNode := range []int{1, 8, 64} {
			job := &transport.Topology{Size: ranks}
			for first := 0; first < ranks; first += perNode {
				job.Nodes = append(job.Nodes, make([]int, min(perNode, ranks-first)))
			}
			for _, spec := range []MeshSpec{{Bytes: 30 << 20}, {Bytes: 6 << 20, Spare: 700_001, Peers: 11_900}} {
				for _, kind := range []device.Kind{device.Host, device.CUDA} {
					if err := checkLayout(spec, job, kind); err != nil {
						t.Errorf("%d ranks in nodes of %d, %+v on %v: %v", ranks, perNode, spec, kind, err)
					}
				}
			}
		}
	}
}

// checkLayout walks through the memory of the rank that has the most peers on other nodes.
func checkLayout(spec MeshSpec, job *transport.Topology, kind device.Kind) (err error) {
	l, end := spec.layOut(job, kind), spec.Spare
	next := func(what string, offset, size, alignment int) {
		if err == nil && (offset < end || offset%alignment != 0 || offset+size > spec.Bytes) {
			err = fmt.Errorf("%s has %d bytes at %d, and the part before ends at %d", what, size, offset, end)
		}
		end = offset + size
	}
	peers, seats := job.Size-1, job.Size
	if spec.Peers > 0 {
		peers = min(peers, spec.Peers)
		seats = peers
	}
	far := min(job.Size-len(job.Nodes[len(job.Nodes)-1]), peers)
	if l.capacity < 64 || l.capacity%64 != 0 || l.peers < peers || l.portCount > 1024 || l.portCount < min(far, 1) {
		return fmt.Errorf("the layout is %+v", l)
	}
	next("the ports", l.ports, l.portCount*portBytes, 8)
	for seat := range seats {
		next("a seat", l.duct(seat, 0), 2*l.lanes*ductBytes, ductBytes)
	}
	for n := range peers {
		for i := range 2 * l.lanes {
			next("a count", l.heard(l.inbox(n), i), 8, 8)
		}
		for lane := range l.lanes {
			next("an inbox's lane", l.arrivals(l.inbox(n), lane), ductSlots*(l.header+l.capacity), 16)
		}
	}
	for n := range far {
		next("an outbox", l.outbox(n), l.lanes*ductSlots*(l.header+l.capacity), 16)
	}
	return err
}
