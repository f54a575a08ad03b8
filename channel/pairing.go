package channel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/semaphore"
)

const maxNote = 8 * maxText // escapes lengthen a text

// note is what two ends tell each other at each step of pairing. They go step by step together,
// and both stop at the first note that has a failure.
type note struct {
	excuse

	// The first step.
	Kind  linkKind       `json:",omitempty"`
	Slot  semaphore.Slot `json:",omitempty"`
	Parts [parts]label   `json:",omitzero"`
	Loan  uint64         `json:",omitempty"`
	// The second: the parts that this end has yet to receive.
	Lacks [parts]bool `json:",omitzero"`
}

func parseNote(data []byte) (n note, err error) {
	if len(data) > maxNote || json.Unmarshal(data, &n) != nil || n.Slot < 0 || n.Slot >= slotCount ||
		slices.ContainsFunc(n.Parts[:], func(l label) bool { return l.Size < 0 || l.Offset < 0 }) ||
		n.Kind != "" && n.Kind.connected() && (n.Parts[slotsPart].Size == 0 || n.Parts[slotsPart].Key == 0) {
		return note{}, errors.New("the peer's message is malformed; run one version of goccl on all ranks")
	}
	return n, nil
}

// prepare takes what this end needs before it can be offered.
func (l *link) prepare() error {
	g := l.g
	if !l.near() && !l.kind.connected() {
		return fmt.Errorf("%w: it is on another node; use a port channel", errors.ErrUnsupported)
	}
	slot, err := g.links.takeSlot()
	if err != nil {
		return err
	}
	l.slot = slot
	for part, region := range []Region{dataPart: l.memory.Data, scratchPart: l.memory.Scratch} {
		if region.Size == 0 {
			continue
		}
		if err := g.dev.CheckRange(region.Ptr, region.Size); err != nil {
			return err
		}
		if where, ok := g.heap.locate(g.topology.Place, region); ok && !l.kind.connected() {
			l.labels[part] = where
		} else if err := l.register(part, region); err != nil {
			return err
		}
	}
	if !l.kind.connected() {
		return nil
	}
	if l.memory.Scratch.Size > 0 {
		l.labels[dataPart] = label{} // the peer never touches it
	}
	// A copy that shared a hardware queue with the kernel that waits for it would never run.
	streams := 2 // for kernels, and for copies out
	if len(g.topology.Nodes) > 1 {
		streams++ // for what other nodes send
	}
	if err := g.checkQueues(streams); err != nil {
		return err
	}
	return l.register(slotsPart, Region{g.links.pool.Ptr(0), slotCount * semaphore.SlotBytes})
}

func (l *link) register(part int, region Region) (err error) {
	if l.mine[part], err = l.g.links.registry.register(l.g.endpoint, region); err == nil {
		l.labels[part] = label{Size: region.Size, Key: l.mine[part].key}
	}
	return err
}

// pair runs once the earlier links with the same peer have been paired.
func (l *link) pair() error {
	g := l.g
	offer, err := l.swap(note{Kind: l.kind, Slot: l.slot, Parts: l.labels, Loan: g.links.loan.id}, nil)
	if err != nil {
		return err
	}
	if offer.Kind != l.kind {
		return &fault.Error{Kind: fault.ErrMismatch, Rank: g.Rank(), Peers: []int{l.peer}, Detail: fmt.Sprintf(
			"its end number %d with rank %d is a %s, but that rank's is a %s; two ranks make the same kinds in the same order",
			l.number, l.peer, l.kind, offer.Kind)}
	}
	l.peerSlot = offer.Slot

	lacks, err := l.find(&offer)
	wants, err := l.swap(note{Lacks: lacks}, err)
	if err != nil {
		return err
	}
	if lacks == [parts]bool{} && wants.Lacks == lacks && !l.kind.connected() {
		return nil
	}
	// A step of its own, so that neither end waits for memory that could not be shared.
	if _, err := l.swap(note{}, l.share(wants.Lacks)); err != nil {
		return err
	}
	_, err = l.swap(note{}, l.receive(&offer, lacks))
	return err
}

// find takes the peer's parts that this rank can already reach, and returns those that it cannot.
func (l *link) find(offer *note) (lacks [parts]bool, err error) {
	g := l.g
	for part, label := range offer.Parts {
		theirs := &l.theirs[part]
		switch {
		case label.Size == 0:
		case label.Key == 0:
			if theirs.Region, err = g.heap.resolve(g.topology.PlaceOf(l.peer), label); err != nil {
				return lacks, err
			}
		default:
			if l.loan == nil && l.kind == memoryLink && g.topology.SameProcess(l.peer) {
				if l.loan = borrow(offer.Loan); l.loan == nil {
					return lacks, errors.New("the peer has closed its group")
				}
			}
			theirs.set(g.links.registry.reuse(receivedKey{l.peer, label.Key}))
			lacks[part] = theirs.received == nil
		}
	}
	return lacks, nil
}

// shareTag is new for each link, which keeps out what a failed one left unread.
func (l *link) shareTag(part int) int { return tagShare + l.number*parts + part }

func (l *link) share(wanted [parts]bool) error {
	for part, m := range l.mine {
		if m != nil && wanted[part] {
			if err := m.Share(l.g.links.life, l.peer, l.shareTag(part)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *link) receive(offer *note, lacks [parts]bool) error {
	g := l.g
	for part, label := range offer.Parts {
		if lacks[part] {
			m, err := g.links.registry.receive(g.links.life, g.endpoint, receivedKey{l.peer, label.Key}, l.shareTag(part), label.Size)
			if err != nil {
				return err
			}
			l.theirs[part].set(m)
		}
	}
	if l.kind.connected() {
		return l.connect()
	}
	return nil
}

func (l *link) connect() (err error) {
	g := l.g
	if l.conn, err = g.endpoint.Connect(g.links.life, l.peer); err != nil {
		return err
	}
	l.sender = semaphore.NewSender(l.conn, l.theirs[slotsPart].received.Remote, l.peerSlot)
	l.receiver = semaphore.NewReceiver(g.links.pool, l.slot)
	if l.kind == portLink {
		l.port, err = g.links.proxy.Open(l.peer, portHandler{l.conn, l})
	}
	return err
}

// swap exchanges notes. cause is why this end cannot go on, if it cannot.
func (l *link) swap(mine note, cause error) (note, error) {
	session, life := l.g.session, l.g.links.life
	l.mu.Lock()
	cause = cmp.Or(l.refusal, l.explain(cause))
	l.mu.Unlock()
	if cause != nil {
		mine = note{excuse: excuseFor(cause)}
	}
	message, _ := json.Marshal(mine) // numbers and strings always can be
	// Also while closing: a rank that has been refused may close before its peer has been told why.
	err := session.Send(context.WithoutCancel(life), l.peer, tagPairing, message)
	if err == nil {
		message, err = session.Recv(life, l.peer, tagPairing)
		// Timing out is left to Wait: a note that came late would be taken for the next link's.
		for errors.Is(err, fault.ErrTimeout) && session.Err() == nil {
			message, err = session.Recv(life, l.peer, tagPairing)
		}
	}
	var theirs note
	if err == nil {
		theirs, err = parseNote(message)
	}
	if err == nil && theirs.Failure != "" {
		err = theirs.asError("its end failed")
	}
	return theirs, cmp.Or(cause, l.explain(err))
}

func (l *link) explain(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(l.g.usable(), fmt.Errorf("rank %d: making a %s with rank %d: %w", l.g.Rank(), l.kind, l.peer, err))
}
