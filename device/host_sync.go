package device

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl/internal/base/spin"
	"github.com/goccl/goccl/internal/sys/hostrt"
)

// hostTurn is how long a Sync runs a kernel that keeps waiting, before it looks at its context and
// lets other goroutines run. That wakes another thread, which takes a core from a rank.
const hostTurn = 500 * time.Microsecond

// hostWaiters counts the goroutines that are running a kernel which has had to wait.
var hostWaiters atomic.Int32

// Sync runs the stream's kernel itself, if the queue is lent.
func (s *hostStream) Sync(ctx context.Context) error {
	if queue := s.borrow(); queue != nil && s.run(ctx, queue) {
		return nil
	}
	return spin.Until(ctx, s.Idle)
}

// run runs a borrowed queue's kernel and gives the queue back. It reports whether that left the stream idle.
func (s *hostStream) run(ctx context.Context, queue *hostrt.Queue) (idle bool) {
	if queue.Step() {
		return s.giveBack(true)
	}
	hostWaiters.Add(1)
	defer hostWaiters.Add(-1)
	processors := int32(runtime.GOMAXPROCS(0))
	for start := time.Now(); ; {
		// The rank that the kernel waits for may need this P.
		if hostWaiters.Load() >= processors || time.Since(start) > hostTurn {
			s.giveBack(false) // if a P is slow to come, the stream's thread takes over
			if ctx.Err() != nil {
				return false
			}
			runtime.Gosched()
			if s.borrow() == nil {
				return false
			}
			start = time.Now()
		}
		spin.Offer(false)
		if queue.Step() {
			return s.giveBack(true)
		}
	}
}

// borrow returns the queue if it could be borrowed. It is then not idle, and so is not stopped.
func (s *hostStream) borrow() *hostrt.Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue == nil || !s.queue.Borrow() {
		return nil
	}
	return s.queue
}

func (s *hostStream) giveBack(ended bool) (idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue.GiveBack(ended)
	return ended && s.queue.Idle()
}
