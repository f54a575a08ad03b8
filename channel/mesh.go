package channel

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/proxy"
	"github.com/goccl/goccl/transport"
)

// Mesh is a rank's memory for flow-controlled messages with any other, on its node or not. Unlike
// scratch it is made, and connected to a peer, without the other ranks. As a kernel's parameter
// it is a goccl::Mesh.
type Mesh struct {
	meshLayout
	g       *Group
	spec    MeshSpec
	size    int
	segment *os.File
	ptr     uintptr // the device unmaps it, once the network can no longer write to it

	seated []atomic.Pointer[meshPeer] // the proxy reads it too

	mu         sync.Mutex
	connected  map[int]*meshPeer // by rank
	far        int               // how many of them are on other nodes
	registered *transport.Memory // the endpoint closes it
}

// Mesh returns the group's mesh of spec's name, which the first call allocates and Close frees.
// The first spec of a name stands. The collectives use "routed", and Send and Recv "sendrecv".
func (g *Group) Mesh(spec MeshSpec) (*Mesh, error) {
	if err := g.usable(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.closers {
		if m, ok := c.(meshCloser); ok && m.spec.Name == spec.Name {
			return m.Mesh, nil
		}
	}
	m := &Mesh{meshLayout: spec.layOut(g.topology, g.dev.Info().Kind), g: g, spec: spec, size: roundUp(spec.Bytes, g.granularity())}
	m.seated, m.connected = make([]atomic.Pointer[meshPeer], m.seats), map[int]*meshPeer{}
	if err := m.allocate(); err != nil {
		return nil, fmt.Errorf("rank %d: making mesh %q: %w", g.Rank(), spec.Name, err)
	}
	g.closers = append(g.closers, meshCloser{m})
	return m, nil
}

type meshCloser struct{ *Mesh }

func (m meshCloser) Close() error { return m.segment.Close() }

func (m *Mesh) allocate() (err error) {
	if m.capacity == 0 {
		return fmt.Errorf("%w: %d bytes leave no room for messages with %d peers; give it more, or fewer peers", errors.ErrUnsupported, m.spec.Bytes, m.peers)
	}
	if m.segment, err = m.g.dev.NewSegment(m.size); err != nil {
		return err
	}
	if m.ptr, err = m.mapSegment(m.segment); err == nil && !m.g.onHost() { // the host's is clear
		err = m.g.dev.Zero(m.ptr, m.size)
	}
	if err != nil {
		_ = m.segment.Close() // the first error is the cause
	}
	return err
}

func (m *Mesh) mapSegment(file *os.File) (uintptr, error) {
	mapping, err := m.g.dev.MapSegments([]device.Segment{{File: file, Size: m.size}})
	if err != nil {
		return 0, err
	}
	return mapping.Ptr, nil
}

// Lanes returns how many ducts lead to each peer, and how many come from it.
func (m *Mesh) Lanes() int { return m.lanes }

// Capacity returns the most bytes that a message holds, which is a multiple of 64.
func (m *Mesh) Capacity() int { return m.capacity }

// Seat returns the number by which kernels find the ducts of a peer, or -1 if it is not connected.
func (m *Mesh) Seat(peer int) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.connected[peer]; p != nil {
		return p.seat
	}
	return -1
}

// Spare returns the address of the cleared bytes that the spec set aside.
func (m *Mesh) Spare() uintptr { return m.ptr }

// PackArg implements [jit.Packer].
func (m *Mesh) PackArg(args *jit.Args) {
	args.Ptr(m.ptr + uintptr(m.ducts))
	for _, n := range []int{m.g.Rank(), m.g.Size(), m.lanes, m.Capacity()} {
		args.Uint32(uint32(n))
	}
}

// meshPeer is a connected peer. The offsets are into the memory of a mesh.
type meshPeer struct {
	rank, seat        int
	inbox, theirInbox int
	met               atomic.Bool

	mapped uintptr // on this node: the peer's mesh

	// On another node.
	outbox, port int
	conn         transport.Connection
	remote       *transport.Remote
}

// packDucts returns the goccl::Duct of each lane and direction.
func (m *Mesh) packDucts(p *meshPeer) []byte {
	var args jit.Args
	for i := range 2 * m.lanes {
		lane, sending := i/2, i%2 == 1
		first := m.ptr + uintptr(m.arrivals(p.inbox, lane))
		var tell, port uintptr
		if p.conn == nil {
			if tell = p.mapped + uintptr(m.heard(p.theirInbox, i^1)); sending {
				first = p.mapped + uintptr(m.arrivals(p.theirInbox, lane))
			}
		} else if port = m.ptr + uintptr(p.port); sending {
			first = m.ptr + uintptr(p.outbox+lane*m.laneBytes())
		}
		for _, word := range []uintptr{first, m.ptr + uintptr(m.heard(p.inbox, i)), tell, port} {
			args.Ptr(word)
		}
		args.Uint32(uint32(m.slotBytes()))
		args.Uint32(uint32(m.header))
		args.Align(ductBytes) // the count and the memo start at 0
	}
	return args.Bytes()
}

// forward does for a duct to another node what one within the node does by storing. The trigger's
// Dst is the duct, Src its new count, and Size how much of the slot a sender has filled.
func (m *Mesh) forward(t proxy.Trigger) error {
	index := (t.Dst - uint64(m.ptr) - uint64(m.ducts)) / ductBytes
	var p *meshPeer
	if seat := index / uint64(2*m.lanes); seat < uint64(m.seats) {
		p = m.seated[seat].Load()
	}
	if p == nil || p.conn == nil || t.Size > uint64(m.slotBytes()) {
		return fmt.Errorf("a kernel used mesh %q out of range; check its seats, lanes and sizes", m.spec.Name)
	}
	i := int(index) % (2 * m.lanes)
	if t.Op&OpPut != 0 {
		slot := i/2*m.laneBytes() + int((t.Src-1)%ductSlots)*m.slotBytes()
		if err := p.conn.Write(p.remote, m.arrivals(p.theirInbox, 0)+slot, m.registered, p.outbox+slot, int(t.Size)); err != nil {
			return err
		}
	}
	return p.conn.Signal(p.remote, m.heard(p.theirInbox, i^1), t.Src)
}
