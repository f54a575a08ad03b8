package channel

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/goccl/goccl/semaphore"
)

// linkKind is what a link serves as, in the words that errors use.
type linkKind string

const (
	semaphoreLink linkKind = "semaphore"
	memoryLink    linkKind = "memory channel"
)

// connected reports whether such a link signals through a connection, which can cross nodes.
func (k linkKind) connected() bool { return k != semaphoreLink && k != memoryLink }

// The regions that an end can offer its peer.
const (
	dataPart = iota
	scratchPart
	parts
)

const noSlot = -1

// link is this rank's end of a semaphore or channel of any kind.
type link struct {
	wish
	g      *Group
	kind   linkKind
	number int // how many were started with this peer before it

	// These are filled in before paired is closed.
	slot, peerSlot semaphore.Slot
	labels         [parts]label
	mine           [parts]*registration
	theirs         [parts]peerRegion
	loan           *loan
	err            error
	paired         chan struct{}

	mu      sync.Mutex
	refusal error // why this end is no longer wanted
	closing sync.Once
}

// peerRegion is a peer's memory. Its Ptr is where this rank's kernels reach it, if they can.
type peerRegion struct {
	Region
	received *received // nil in the symmetric heap
}

func (r *peerRegion) set(m *received) {
	if m != nil {
		*r = peerRegion{Region{m.Ptr(), m.Size()}, m}
	}
}

// Peer returns the rank at the other end.
func (l *link) Peer() int { return l.peer }

func (l *link) near() bool       { return l.g.topology.NodeOf(l.peer) == l.g.topology.Node }
func (l *link) slotPtr() uintptr { return l.g.links.pool.Ptr(l.slot) }

func (l *link) peerSlotPtr() uintptr {
	return l.g.control.Add(slotsOffset + l.peerSlot.Offset()).At(l.g.topology.PlaceOf(l.peer))
}

// run pairs the link, and undoes that if it is not wanted.
func (l *link) run() {
	l.err = l.pair()
	l.mu.Lock()
	close(l.paired)
	unwanted := l.err != nil || l.refusal != nil
	l.mu.Unlock()
	if unwanted {
		_ = l.release(true) // the caller has a better error
	}
}

func (l *link) settled() bool {
	select {
	case <-l.paired:
		return true
	default:
		return false
	}
}

// abandon closes a link that no kernel has had, now or when its pairing ends.
func (l *link) abandon(why error) {
	l.mu.Lock()
	l.refusal = cmp.Or(l.refusal, why)
	settled := l.settled()
	l.mu.Unlock()
	if settled {
		_ = l.release(true) // why is the better error
	}
}

// Close waits for the group's queued work and gives up this end. It does not wait for the peer.
// Closing twice is harmless, and closing the group closes all its ends.
func (l *link) Close() error {
	_ = l.g.Sync(context.Background()) // a failure is for Err to report
	return l.release(true)
}

// release leaves registrations to the endpoint unless told otherwise. Once that is closed, a
// peer's late write is dropped instead of failing the job.
func (l *link) release(deregister bool) (err error) {
	l.closing.Do(func() {
		links := &l.g.links
		defer links.forget(l)
		err = l.unmap()
		if l.err == nil {
			err = errors.Join(err, l.sayClosed())
			links.retire(l)
		} else if l.slot != noSlot {
			links.pool.Return(l.slot)
		}
		for _, m := range l.mine {
			if m != nil && deregister {
				err = errors.Join(err, links.registry.deregister(m))
			}
		}
	})
	return err
}

// unmap lets go of the peer's memory.
func (l *link) unmap() (err error) {
	for _, r := range l.theirs {
		if r.received != nil {
			err = errors.Join(err, l.g.links.registry.drop(r.received))
		}
	}
	if l.loan != nil {
		err = errors.Join(err, l.loan.repay())
	}
	return err
}

// sayClosed tells the peer that this end will touch neither its slot nor its memory again.
func (l *link) sayClosed() error {
	return l.g.dev.Write(l.peerSlotPtr()+semaphore.ClosedOffset, []byte{1})
}
