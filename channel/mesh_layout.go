package channel

import "slices"

// These mirror goccl/mesh.h.
const (
	ductBytes  = 256
	ductSlots  = 2
	ductHeader = 128
)

const (
	lineBytes = 128
	// A message should be worth its two fences, and on the host stay in the cache.
	leastMessage     = 32 << 10
	mostHostMessage  = 128 << 10
	mostLanes        = 32
	mostNetworkLanes = 4 // each costs two port channels a peer
	mostHostLanes    = 2
)

// MeshSpec describes a mesh. Ranks that connect must give the same.
type MeshSpec struct {
	Name  string
	Bytes int // all of its memory, which the job's ranks share equally
	Spare int // of those bytes, how many are for the kernel's own use
}

// Lanes returns how many lanes the mesh has on a group.
func (s MeshSpec) Lanes(g *Group) int { return s.layOut(g).lanes }

// meshLayout is the same on every rank. The spare bytes come first, then the ducts, then an area
// that each peer sends to, and last one for each peer on another node that is sent from. An area
// holds the counts that a peer on the node writes, and then the slots of each lane.
type meshLayout struct {
	size, ranks      int
	ducts, areas     int // offsets
	lanes, slotBytes int
	areaBytes        int
}

func (s MeshSpec) layOut(g *Group) meshLayout {
	nodes := g.topology.Nodes
	smallest := len(slices.MinFunc(nodes, func(a, b []int) int { return len(a) - len(b) }))
	areas := max(g.Size()-1+g.Size()-smallest, 1)
	most := mostLanes
	if g.onHost() {
		most = mostHostLanes
	} else if len(nodes) > 1 {
		most = mostNetworkLanes
	}
	l := meshLayout{size: roundUp(s.Bytes, g.granularity()), ranks: g.Size(), ducts: roundUp(max(s.Spare, 0), ductBytes)}
	l.lanes = min(max(s.Bytes/areas/ductSlots/leastMessage, 1), most)
	l.areas = l.ducts + g.Size()*2*l.lanes*ductBytes
	l.areaBytes = (s.Bytes - l.areas) / areas / lineBytes * lineBytes
	l.slotBytes = (l.areaBytes/l.lanes - 2*lineBytes) / ductSlots / lineBytes * lineBytes
	if g.onHost() {
		l.slotBytes = min(l.slotBytes, ductHeader+mostHostMessage)
	}
	return l
}

// Capacity returns the most bytes that a message holds, which is a multiple of 128.
func (l *meshLayout) Capacity() int { return l.slotBytes - ductHeader }

// inbox returns the area in owner's memory that sender sends to.
func (l *meshLayout) inbox(owner, sender int) int {
	if sender > owner {
		sender--
	}
	return l.areas + sender*l.areaBytes
}

// outbox returns the area from which this rank sends to a peer on another node.
func (l *meshLayout) outbox(g *Group, peer int) int {
	neighboursBelow, _ := slices.BinarySearch(g.node(), peer)
	return l.areas + (l.ranks-1+peer-neighboursBelow)*l.areaBytes
}

func (l *meshLayout) counter(area, duct int) uintptr { return uintptr(area + duct*lineBytes) }

func (l *meshLayout) slots(area, lane int) uintptr {
	return l.counter(area, 2*l.lanes) + uintptr(lane*ductSlots*l.slotBytes)
}
