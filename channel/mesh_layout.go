package channel

import (
	"slices"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/transport"
)

// These mirror goccl/mesh.h.
const (
	ductBytes = 64
	ductSlots = 2
	portBytes = 32
)

const (
	lineBytes = 128
	// A message should be worth its two fences, and on the host stay in the cache.
	leastMessage     = 32 << 10
	mostHostMessage  = 128 << 10
	mostLanes        = 32
	mostNetworkLanes = 4 // one proxy serves them all
	mostHostLanes    = 2
	// Beyond this, padding would crowd out the data, and a port for each peer would fill the proxy.
	mostPaddedPeers = 1023
)

// spacing says how far apart the small parts of a mesh lie.
type spacing struct {
	counter, header int
	grain           int // of a message's capacity
}

var (
	// padded gives each count, header and payload its own cache lines.
	padded = spacing{lineBytes, lineBytes, lineBytes}
	// packed keeps only a GPU's alignment, and room for one of the host's vectors.
	packed = spacing{8, 16, 64}
)

// MeshSpec describes a mesh. Ranks that connect must give the same.
type MeshSpec struct {
	Name  string
	Bytes int // all of its memory, which is divided equally among the peers that it can have
	Spare int // of those bytes, how many are for the kernel's own use
	// Peers is the most that a rank can connect to, and they take their seats in that order.
	// 0 stands for all, and then a peer's seat is its rank.
	Peers int
}

// Fit returns the lanes that the mesh has in a job, and the most bytes that a message holds. That
// is a multiple of 64, or 0 if the memory is too small.
func (s MeshSpec) Fit(t *transport.Topology, kind device.Kind) (lanes, capacity int) {
	l := s.layOut(t, kind)
	return l.lanes, l.capacity
}

// meshLayout is the same on every rank. The spare bytes come first, then the ports, the ducts of
// each seat, an inbox for each peer, and an outbox for each peer on another node. An outbox holds
// the slots of each lane. So does an inbox, after the counts that the peer writes.
type meshLayout struct {
	spacing
	lanes, capacity                 int
	peers, seats, portCount         int
	ports, ducts, inboxes, outboxes int // offsets
}

func (s MeshSpec) layOut(t *transport.Topology, kind device.Kind) meshLayout {
	l := meshLayout{peers: max(t.Size-1, 1), seats: t.Size, ports: roundUp(max(s.Spare, 0), lineBytes)}
	if s.Peers > 0 {
		l.peers = min(l.peers, s.Peers)
		l.seats = l.peers
	}
	smallest := len(slices.MinFunc(t.Nodes, func(a, b []int) int { return len(a) - len(b) }))
	far := min(t.Size-smallest, l.peers)
	most := mostLanes
	if kind == device.Host {
		most = mostHostLanes
	} else if far > 0 {
		most = mostNetworkLanes
	}
	l.lanes = min(max(s.Bytes/(l.peers+far)/ductSlots/leastMessage, 1), most)
	if l.divide(s.Bytes, far, padded, far); l.capacity == 0 || l.peers > mostPaddedPeers {
		l.divide(s.Bytes, far, packed, min(far, 1))
	}
	if kind == device.Host {
		l.capacity = min(l.capacity, mostHostMessage)
	}
	l.outboxes = l.inbox(l.peers)
	return l
}

// divide gives the slots all that the other parts leave.
func (l *meshLayout) divide(bytes, far int, apart spacing, portCount int) {
	l.spacing, l.portCount = apart, portCount
	l.ducts = roundUp(l.ports+portCount*portBytes, lineBytes)
	l.inboxes = l.duct(l.seats, 0)
	slots := (l.peers + far) * l.lanes * ductSlots
	l.capacity = max((bytes-l.inboxes-l.peers*l.countersBytes())/slots-l.header, 0) / l.grain * l.grain
}

func (l *meshLayout) slotBytes() int     { return l.header + l.capacity }
func (l *meshLayout) laneBytes() int     { return ductSlots * l.slotBytes() }
func (l *meshLayout) countersBytes() int { return 2 * l.lanes * l.counter }

// duct returns the offset of a seat's i-th duct. Each lane has one that receives, and then one that sends.
func (l *meshLayout) duct(seat, i int) int { return l.ducts + (seat*2*l.lanes+i)*ductBytes }

func (l *meshLayout) inbox(n int) int {
	return l.inboxes + n*(l.countersBytes()+l.lanes*l.laneBytes())
}

func (l *meshLayout) outbox(n int) int { return l.outboxes + n*l.lanes*l.laneBytes() }

// heard returns where the i-th duct of an inbox finds the count of its other end.
func (l *meshLayout) heard(inbox, i int) int { return inbox + i*l.counter }

// arrivals returns where the slots of an inbox's lane begin.
func (l *meshLayout) arrivals(inbox, lane int) int {
	return inbox + l.countersBytes() + lane*l.laneBytes()
}
