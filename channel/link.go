package channel

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/semaphore"
	"github.com/goccl/goccl/proxy"
	"github.com/goccl/goccl/transport"
)

// linkKind is what a link serves as, in the words that errors use.
type linkKind string

const (
	semaphoreLink    linkKind = "semaphore"
	memoryLink       linkKind = "memory channel"
	portLink         linkKind = "port channel"
	hostToDeviceLink linkKind = "host-to-device semaphore"
	hostToHostLink   linkKind = "host-to-host semaphore"
)

// connected reports whether such a link signals through a connection, which can cross nodes.
func (k linkKind) connected() bool { return k != semaphoreLink && k != memoryLink }

// The regions that an end can offer its peer.
const (
	dataPart = iota
	scratchPart
	slotsPart // the whole pool, for signals through a connection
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
	conn           transport.Connection
	sender         *semaphore.Sender
	receiver       *semaphore.Receiver
	port           *proxy.Port
	err            error
	paired         chan struct{}

	mu      sync.Mutex
	refusal error // why this end is no longer wanted
	closing sync.Once
	closed  atomic.Bool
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

func (l *link) near() bool { return l.g.topology.NodeOf(l.peer) == l.g.topology.Node }

func (l *link) waiter() semaphore.Waiter {
	return semaphore.Waiter{Local: l.g.links.pool.Ptr(l.slot), Watch: l.g.Watch(), Peer: l.peer}
}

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
		_ = l.release(false) // the caller has a better error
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
		_ = l.release(false) // why is the better error
	}
}

// Close waits for the group's queued work, sends what that has put, and gives up this end. It does
// not wait for the peer to close. Closing twice is harmless, and closing the group closes all ends.
func (l *link) Close() error {
	_ = l.g.Sync(context.Background()) // a failure is for Err to report
	return l.release(false)
}

// release undoes the link. With the group it leaves registrations to the endpoint: once that is
// closed, a peer's late write is dropped instead of failing the job.
func (l *link) release(withGroup bool) (err error) {
	l.closing.Do(func() {
		links := &l.g.links
		defer links.forget(l)
		l.closed.Store(true)
		l.stopSending(withGroup)
		err = l.unmap()
		if l.err == nil {
			if l.near() { // this works after a failure too, when the peer may be waiting for it
				err = errors.Join(err, l.g.dev.Write(l.peerSlotPtr()+semaphore.ClosedOffset, []byte{1}))
			}
			links.retire(l)
		} else if l.slot != noSlot {
			links.pool.Return(l.slot)
		}
		for _, m := range l.mine[:slotsPart] { // the pool stays, for the peer's word that it has closed
			if m != nil && !withGroup {
				err = errors.Join(err, links.registry.deregister(m))
			}
		}
	})
	return err
}

// stopSending makes sure that no write or signal lands after the word that this end has closed.
// An error here is the group's failure, which is for Err to report.
func (l *link) stopSending(withGroup bool) {
	if l.port != nil {
		_ = l.port.Close()
	}
	if l.sender == nil {
		return
	}
	l.sender.Stop()
	l.receiver.Stop()
	switch {
	case l.err != nil:
	case l.near():
		_ = l.conn.Flush(context.Background())
	case !withGroup:
		_ = l.conn.Signal(l.theirs[slotsPart].received.Remote, l.peerSlot.Offset()+semaphore.ClosedOffset, 1)
	}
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
