package semaphore

import (
	"encoding/binary"
	"fmt"
	"net"
	"sync"

	"github.com/goccl/goccl/transport"
)

var errStopped = fmt.Errorf("the semaphore or channel is closed; make a new one: %w", net.ErrClosed)

// Sender is the half of a semaphore that Go signals with. It is safe for use from any goroutine.
type Sender struct {
	conn transport.Connection
	pool *transport.Remote
	slot Slot

	mu      sync.Mutex // also keeps the counts in order on their way
	sent    uint64
	stopped bool
}

// NewSender returns a sender to a slot of the peer's pool.
func NewSender(conn transport.Connection, pool *transport.Remote, slot Slot) *Sender {
	return &Sender{conn: conn, pool: pool, slot: slot}
}

// Signal is never seen before the connection's earlier writes.
func (s *Sender) Signal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return errStopped
	}
	s.sent++
	return s.conn.Signal(s.pool, s.slot.Offset(), s.sent)
}

// Stop makes later signals fail.
func (s *Sender) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
}

// Receiver is the half of a semaphore that Go takes signals from. It is safe for use from any
// goroutine.
type Receiver struct {
	pool *Pool
	slot Slot

	mu          sync.Mutex
	seen, taken uint64
	word        []byte // apart from the pointers here, as cgo demands
	stopped     bool
}

// NewReceiver returns a receiver of the signals to a slot.
func NewReceiver(pool *Pool, slot Slot) *Receiver {
	return &Receiver{pool: pool, slot: slot, word: make([]byte, 8)}
}

// Poll takes a signal if there is one. The slot is device memory, so on a GPU a look costs a copy.
func (r *Receiver) Poll() (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return false, errStopped
	}
	if r.seen == r.taken {
		if err := r.pool.dev.Read(r.word, r.pool.Ptr(r.slot)); err != nil {
			return false, err
		}
		if r.seen = binary.NativeEndian.Uint64(r.word); r.seen == r.taken {
			return false, nil
		}
	}
	r.taken++
	return true, nil
}

// Stop makes later polls fail.
func (r *Receiver) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
}
