package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"sync"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/proxy"
)

// tagMesh starts the range of tags for offers of a mesh's memory.
const tagMesh = 1 << 48

// mostDials keeps a large job from taking an operating-system thread for each peer.
const mostDials = 64

// Connect makes the ducts to those of peers that have none yet, and returns when each of them has
// named this rank too. It deals with them side by side, so ranks may name each other in any order.
// This rank and repeats are passed over. More peers than the spec allows are refused, with an error
// that matches [errors.ErrUnsupported]. A failure on the way fails the group.
func (m *Mesh) Connect(ctx context.Context, peers []int) error {
	g := m.g
	m.mu.Lock()
	defer m.mu.Unlock()
	var fresh []int
	for _, peer := range peers {
		if peer < 0 || peer >= g.Size() {
			return fmt.Errorf("rank %d: there is no rank %d to connect to; name ranks from 0 to %d", g.Rank(), peer, g.Size()-1)
		}
		if peer != g.Rank() && m.connected[peer] == nil {
			fresh = append(fresh, peer)
		}
	}
	if fresh = union(fresh, nil); len(fresh) == 0 {
		return g.usable()
	}
	if want := len(m.connected) + len(fresh); want > m.peers {
		return fmt.Errorf("rank %d: %w: %s has room for %d peers of one rank, not for %d; reach the others through a communicator from Split",
			g.Rank(), errors.ErrUnsupported, m.spec.Name, m.peers, want)
	}
	if err := m.connect(ctx, fresh); err != nil {
		g.Abort(err) // the two ends may now disagree on what has been paired
		return g.usable()
	}
	return nil
}

func (m *Mesh) connect(ctx context.Context, ranks []int) (err error) {
	peers := make([]*meshPeer, len(ranks))
	for i, rank := range ranks {
		if peers[i], err = m.admit(rank); err != nil {
			return err
		}
	}
	alone := ctx.Value(setUpKey{m.g}) == nil // in a set-up, the peers are known to be here
	if alone {
		defer m.g.monitor.awaitOnHost(func() []int { return unmet(peers) })()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	dials := make(chan struct{}, mostDials)
	var meetings sync.WaitGroup
	for _, p := range peers {
		meetings.Go(func() {
			if err := m.meet(ctx, p, dials); err != nil {
				cancel(err)
			} else {
				p.met.Store(true)
			}
		})
	}
	if meetings.Wait(); ctx.Err() != nil {
		err = context.Cause(ctx)
		if absent, ok := errors.AsType[*absentError](err); ok && alone && m.g.Err() == nil {
			return m.g.diagnoseTimeout("connecting for a first send or receive", absent.rank)
		}
		return err
	}
	for _, p := range peers {
		m.seated[p.seat].Store(p)
		if err := m.g.dev.Write(m.ptr+uintptr(m.duct(p.seat, 0)), m.packDucts(p)); err != nil {
			return err
		}
	}
	return nil
}

func unmet(peers []*meshPeer) (ranks []int) {
	for _, p := range peers {
		if !p.met.Load() {
			ranks = append(ranks, p.rank)
		}
	}
	return ranks
}

// absentError is a timeout before a peer had made its offer.
type absentError struct {
	error
	rank int
}

func (e *absentError) Unwrap() error { return e.error }

func (p *meshPeer) noOffer(err error) error {
	if errors.Is(err, fault.ErrTimeout) {
		return &absentError{err, p.rank}
	}
	return err
}

func (m *Mesh) near(peer int) bool {
	_, found := slices.BinarySearch(m.g.node(), peer)
	return found
}

// admit gives a peer its parts of this rank's memory.
func (m *Mesh) admit(rank int) (_ *meshPeer, err error) {
	g, n := m.g, len(m.connected)
	p := &meshPeer{rank: rank, seat: n, inbox: m.inbox(n)}
	if m.connected[rank] = p; m.spec.Peers <= 0 {
		p.seat = rank
	}
	if m.near(rank) {
		return p, nil
	}
	if m.registered == nil {
		// Kernels, copies out and what other nodes send each need a hardware queue.
		if err = g.checkQueues(3); err != nil {
			return nil, err
		}
		if m.registered, err = g.endpoint.Register(m.ptr, m.size); err != nil {
			return nil, err
		}
	}
	p.outbox, p.port = m.outbox(m.far), m.ports+min(m.far, m.portCount-1)*portBytes
	if m.far++; m.far > m.portCount {
		return p, nil
	}
	// A port of its own only lets traces name the peer. One that all share goes by this rank.
	if m.spacing == packed {
		rank = g.Rank()
	}
	port, err := g.Proxy().Open(rank, proxy.HandlerFunc(m.forward))
	if err != nil {
		return nil, err
	}
	var args jit.Args
	port.PackArg(&args)
	return p, g.dev.Write(m.ptr+uintptr(p.port), args.Bytes())
}

// meet swaps memory with a peer, and the offsets of their inboxes.
func (m *Mesh) meet(ctx context.Context, p *meshPeer, dials chan struct{}) (err error) {
	tag := tagMesh + int(crc32.ChecksumIEEE([]byte(m.spec.Name)))
	offer := binary.LittleEndian.AppendUint64(nil, uint64(p.inbox))
	if m.near(p.rank) {
		offer, err = m.meetNear(ctx, p, tag, offer)
	} else {
		offer, err = m.meetFar(ctx, p, tag, offer, dials)
	}
	if err != nil {
		return err
	}
	var ok bool
	if p.theirInbox, ok = m.offeredInbox(offer); !ok {
		return m.malformed(p)
	}
	return nil
}

func (l *meshLayout) offeredInbox(offer []byte) (inbox int, ok bool) {
	if len(offer) != 8 {
		return 0, false
	}
	inbox = int(binary.LittleEndian.Uint64(offer))
	return inbox, inbox >= l.inboxes && inbox < l.outboxes && (inbox-l.inboxes)%(l.inbox(1)-l.inboxes) == 0
}

func (m *Mesh) meetNear(ctx context.Context, p *meshPeer, tag int, offer []byte) ([]byte, error) {
	if err := m.g.endpoint.SendFiles(ctx, p.rank, tag, offer, []*os.File{m.segment}); err != nil {
		return nil, err
	}
	theirs, files, err := m.g.endpoint.RecvFiles(ctx, p.rank, tag)
	if err != nil {
		return nil, p.noOffer(err)
	}
	for _, file := range files {
		defer file.Close()
	}
	if len(files) != 1 {
		return nil, m.malformed(p)
	}
	p.mapped, err = m.mapSegment(files[0])
	return theirs, err
}

func (m *Mesh) meetFar(ctx context.Context, p *meshPeer, tag int, offer []byte, dials chan struct{}) (_ []byte, err error) {
	g := m.g
	if err = m.registered.Share(ctx, p.rank, tag); err != nil {
		return nil, err
	}
	if p.remote, err = g.endpoint.Receive(ctx, p.rank, tag); err != nil {
		return nil, p.noOffer(err)
	}
	dials <- struct{}{} // a dial does not wait for the peer to call anything
	p.conn, err = g.endpoint.Connect(ctx, p.rank)
	if <-dials; err != nil {
		return nil, err
	}
	// Only now, or the peer could send and leave before this rank has reached it.
	if err = g.session.Send(ctx, p.rank, tag, offer); err != nil {
		return nil, err
	}
	return g.session.Recv(ctx, p.rank, tag)
}

func (m *Mesh) malformed(p *meshPeer) error {
	return fmt.Errorf("rank %d's offer does not fit mesh %q; run one version of goccl, and give one spec, on all ranks", p.rank, m.spec.Name)
}
