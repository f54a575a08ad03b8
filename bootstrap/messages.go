package bootstrap

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/goccl/goccl/fault"
)

// token is the random name of a hub or a process.
type token [32]byte

func newToken() (t token) {
	rand.Read(t[:])
	return t
}

var thisProcess = sync.OnceValue(newToken)

type hello struct {
	version    int
	rank, size int
	process    token
}

func (m hello) encode() []byte {
	return frame(kindHello, u32(m.version), u32(m.rank), u32(m.size), m.process[:])
}

func decodeHello(body []byte) (m hello, err error) {
	c := cursor{body: body}
	if m.version = int(c.uint(4)); m.version != protocolVersion {
		return m, fmt.Errorf("it speaks bootstrap protocol %d and the job speaks %d; build every rank with the same goccl",
			m.version, protocolVersion)
	}
	m.rank, m.size = c.below(4, maxRanks), c.below(4, maxRanks+1)
	copy(m.process[:], c.take(len(m.process)))
	c.bad = c.bad || m.rank >= m.size
	return m, c.end()
}

type welcome struct {
	hub   token
	ip    netip.Addr // where other machines reached the hub; loopback if none did
	hosts []int      // the ranks in the hub's process
}

func (m welcome) encode() []byte {
	ip := m.ip.As16()
	return frame(kindWelcome, m.hub[:], ip[:], rankList(m.hosts))
}

func decodeWelcome(body []byte, size int) (m welcome, err error) {
	c := cursor{body: body}
	copy(m.hub[:], c.take(len(m.hub)))
	ip, _ := netip.AddrFromSlice(c.take(16))
	m.ip, m.hosts = ip.Unmap(), c.ranks(size)
	return m, c.end()
}

// message is what Send sends. On its way to the hub peer is the receiver; after it, the sender.
type message struct {
	peer, tag int
	data      []byte
}

func (m message) encode() []byte { return frame(kindData, u32(m.peer), u64(int64(m.tag)), m.data) }

func decodeMessage(body []byte, size int) (message, error) {
	c := cursor{body: body}
	m := message{peer: c.below(4, size), tag: int(c.uint(8)), data: c.rest()}
	return m, c.end()
}

// call is a step that all ranks take together.
type call uint8

const (
	callBarrier call = iota
	callAllGather
	callJoin // entered by a hello, never by an entry
)

func (c call) String() string { return [...]string{"Barrier", "AllGather", "Join"}[c] }

// purpose names the call to a user, who may not have made it directly.
func (c call) purpose() string {
	if c == callJoin {
		return "joining the job"
	}
	return "a step that all ranks take together, such as a first call"
}

type entry struct {
	call call
	data []byte
}

func (m entry) encode() []byte { return frame(kindEnter, []byte{byte(m.call)}, m.data) }

func decodeEntry(body []byte) (entry, error) {
	c := cursor{body: body}
	m := entry{call: call(c.below(1, int(callJoin))), data: c.rest()}
	return m, c.end()
}

// encodeResult takes one part a rank, or none for a barrier.
func encodeResult(parts [][]byte) []byte {
	fields := [][]byte{u32(len(parts))}
	for _, p := range parts {
		fields = append(fields, u32(len(p)), p)
	}
	return frame(kindResult, fields...)
}

func decodeResult(body []byte, size int) (parts [][]byte, err error) {
	c := cursor{body: body}
	n := c.below(4, size+1)
	c.bad = c.bad || n != 0 && n != size
	for ; n > 0 && !c.bad; n-- {
		parts = append(parts, c.take(c.below(4, maxPayload+1)))
	}
	return parts, c.end()
}

func encodeExpire(waited time.Duration) []byte { return frame(kindExpire, u64(int64(waited))) }

func decodeExpire(body []byte) (time.Duration, error) {
	c := cursor{body: body}
	waited := time.Duration(c.uint(8))
	return waited, c.end()
}

func encodeLeft(ranks []int) []byte { return frame(kindLeft, rankList(ranks)) }

func decodeRanks(body []byte, size int) ([]int, error) {
	c := cursor{body: body}
	ranks := c.ranks(size)
	return ranks, c.end()
}

// faultKinds numbers the kinds of failure. One that is not listed travels as the first.
var faultKinds = []error{fault.ErrAborted, fault.ErrPeerLost, fault.ErrTimeout, fault.ErrMismatch}

func encodeFault(e *fault.Error) []byte {
	code := max(slices.Index(faultKinds, e.Kind), 0)
	peers := e.Peers[:min(len(e.Peers), maxRanks)]
	return frame(kindFault, []byte{byte(code)}, u32(e.Rank), rankList(peers), text(e.Detail))
}

// decodeFault takes the ranks as they come: they are only reported, and may be another job's.
func decodeFault(body []byte) (*fault.Error, error) {
	c := cursor{body: body}
	e := &fault.Error{Kind: faultKinds[c.below(1, len(faultKinds))], Rank: int(int32(c.uint(4)))}
	for n := c.below(4, maxRanks+1); n > 0 && !c.bad; n-- {
		e.Peers = append(e.Peers, int(int32(c.uint(4))))
	}
	e.Detail = string(c.rest())
	c.bad = c.bad || len(e.Detail) > maxText
	return e, c.end()
}
