package channel

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"sync"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// tagMesh starts the range of tags for offers of a mesh's memory.
const tagMesh = 1 << 48

// Mesh is a rank's memory for flow-controlled messages with any other, on its node or not. Unlike
// scratch it is made, and connected to a peer, without the other ranks. As a kernel's parameter
// it is a goccl::Mesh.
type Mesh struct {
	meshLayout
	g       *Group
	name    string
	segment *os.File
	ptr     uintptr // the device unmaps it, once the network can no longer write to it

	mu        sync.Mutex
	connected []bool
}

// Mesh returns the group's mesh of spec's name, which the first call allocates and Close frees.
func (g *Group) Mesh(spec MeshSpec) (*Mesh, error) {
	if err := g.usable(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.closers {
		if m, ok := c.(meshCloser); ok && m.name == spec.Name {
			return m.Mesh, nil
		}
	}
	m := &Mesh{meshLayout: spec.layOut(g), g: g, name: spec.Name, connected: make([]bool, g.Size())}
	if err := m.allocate(); err != nil {
		return nil, fmt.Errorf("rank %d: making mesh %q: %w", g.Rank(), spec.Name, err)
	}
	g.closers = append(g.closers, meshCloser{m})
	return m, nil
}

type meshCloser struct{ *Mesh }

func (m meshCloser) Close() error { return m.segment.Close() }

func (m *Mesh) allocate() (err error) {
	if m.Capacity() <= 0 {
		return fmt.Errorf("%w: %d bytes leave no room for messages between %d ranks; use smaller communicators", errors.ErrUnsupported, m.size, m.g.Size())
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

// Spare returns the address of the cleared bytes that the spec set aside.
func (m *Mesh) Spare() uintptr { return m.ptr }

// PackArg implements [jit.Packer].
func (m *Mesh) PackArg(args *jit.Args) {
	args.Ptr(m.ptr + uintptr(m.ducts))
	for _, n := range []int{m.g.Rank(), m.g.Size(), m.lanes, m.Capacity()} {
		args.Uint32(uint32(n))
	}
}

// Connect makes the ducts to those of peers that have none yet, and returns when each of them has
// named this rank too. It makes all its offers before it waits, so ranks may name each other in any
// order. This rank and repeats are passed over. A failure on the way fails the group.
func (m *Mesh) Connect(ctx context.Context, peers []int) error {
	g := m.g
	m.mu.Lock()
	defer m.mu.Unlock()
	var fresh []int
	for _, peer := range peers {
		if peer < 0 || peer >= g.Size() {
			return fmt.Errorf("rank %d: there is no rank %d to connect to; name ranks from 0 to %d", g.Rank(), peer, g.Size()-1)
		}
		if peer != g.Rank() && !m.connected[peer] {
			fresh = append(fresh, peer)
		}
	}
	if err := m.connect(ctx, union(fresh, nil)); err != nil {
		g.Abort(err) // the two ends may now disagree on what has been paired
		return g.usable()
	}
	return nil
}

func (m *Mesh) connect(ctx context.Context, peers []int) error {
	g, tag := m.g, tagMesh+int(crc32.ChecksumIEEE([]byte(m.name)))
	far := map[int]*Pending[*PortChannel]{}
	for _, peer := range peers {
		if !m.near(peer) {
			far[peer] = g.StartPortChannels(slices.Repeat([]int{peer}, 2*m.lanes), Memory{Data: Region{m.ptr, m.size}})
		} else if err := g.endpoint.SendFiles(ctx, peer, tag, nil, []*os.File{m.segment}); err != nil {
			return err
		}
	}
	for _, peer := range peers {
		var theirs uintptr
		var ports []*PortChannel
		var err error
		if m.near(peer) {
			theirs, err = m.mapPeer(ctx, peer, tag)
		} else {
			ports, err = far[peer].Wait(ctx)
		}
		if err == nil {
			err = g.dev.Write(m.ptr+uintptr(m.ducts+peer*2*m.lanes*ductBytes), m.packDucts(peer, theirs, ports))
		}
		if err != nil {
			return err
		}
		m.connected[peer] = true
	}
	return nil
}

func (m *Mesh) near(peer int) bool { return m.g.topology.NodeOf(peer) == m.g.topology.Node }

func (m *Mesh) mapPeer(ctx context.Context, peer, tag int) (uintptr, error) {
	_, files, err := m.g.endpoint.RecvFiles(ctx, peer, tag)
	if err != nil {
		return 0, err
	}
	for _, file := range files {
		defer file.Close()
	}
	if len(files) != 1 {
		return 0, fmt.Errorf("rank %d offered %d segments for a mesh; run one version of goccl on all ranks", peer, len(files))
	}
	return m.mapSegment(files[0])
}

// packDucts returns the goccl::Duct of each lane and direction. A peer on this node has its mesh
// at theirs. Any other has ports: one for each duct, which carries data one way and credit back.
func (m *Mesh) packDucts(peer int, theirs uintptr, ports []*PortChannel) []byte {
	var args jit.Args
	me := m.g.Rank()
	inbox, theirInbox := m.inbox(me, peer), m.inbox(peer, me)
	for i := range 2 * m.lanes {
		lane, sending := i/2, i%2
		first, heard, tell := m.ptr+m.slots(inbox, lane), m.ptr+m.counter(inbox, i), theirs+m.counter(theirInbox, i^1)
		if sending == 1 {
			first = theirs + m.slots(theirInbox, lane)
		}
		var port *PortChannel
		if ports != nil {
			if port = ports[i]; me > peer {
				port = ports[i^1]
			}
			if heard, tell = port.waiter().Local, 0; sending == 1 {
				first = m.ptr + m.slots(m.outbox(m.g, peer), lane)
			}
		}
		for _, word := range []uintptr{first, uintptr(m.slotBytes), heard, tell, m.slots(theirInbox, lane), 0, 0, 0} {
			args.Ptr(word)
		}
		if port != nil {
			port.PackArg(&args)
		}
		args.Align(ductBytes)
	}
	return args.Bytes()
}
