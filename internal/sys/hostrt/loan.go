package hostrt

// #include "hostrt.h"
import "C"

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// loan lets the thread that waits for a launch run it, which saves handing it to the stream's thread
// and back. The flags in the queue's loan word say who may run entries:
//
//	        Push to an idle queue          Borrow
//	neither ─────────────────────▶ LENT ──────────▶ LENT, BORROWED ── recall ─▶ BORROWED
//	   ▲                            │ ▲                   │                        │
//	   ├─ recall, or no waiter came ┘ └───── GiveBack ────┘                        │
//	   └───────────────────────────────────── GiveBack ────────────────────────────┘
//
// A lent queue holds at most one entry, a movable launch; anything else recalls it. Its thread naps,
// and takes the queue back if it twice finds the launch with no waiter. That is slow, so a queue is
// lent only while its launches are waited for at once.
type loan struct {
	able bool // the stream does not check, and has not been refused a stack
	lent bool // as far as Go knows

	// Of the latest movable launch that was pushed to an idle queue:
	offset, end uint64        // its place in the ring, and the position after it
	awaited     bool          // a waiter has come for it
	prompt      bool          // at once, and nothing was pushed since
	pushed      time.Duration // when, or 0 if it is not timed
	untimed     int           // launches since the last one that was

	debt int // prompt waits that must come before the next loan; below 0, credit
}

const (
	lentFlag     = C.HOSTRT_LENT
	borrowedFlag = C.HOSTRT_BORROWED

	// A waiter that comes later than promptly had other work, beside which the launch should have run.
	promptly = 5 * time.Microsecond
	// The clock is slow beside a small call, so a lent queue times one in so many. The number is
	// prime, so as not to keep step with a program's loop.
	timeEvery = 13

	// What a loan that ends badly costs, in the savings of so many that go well.
	recallCost  = 16  // the thread has to be woken
	overdueCost = 512 // the launch lay through a nap
	mostCredit  = 1024
)

var epoch = time.Now()

func (q *Queue) loanWord() *uint64 { return (*uint64)(&q.c.loan) }

// settleLoan lends or recalls the queue, for an entry that is about to be published.
func (q *Queue) settleLoan(e *Entry, offset, end uint64) (alone bool) {
	l := &q.loan
	alone = l.able && e.movable && q.done == q.queued
	lend := alone && l.prompt && l.debt <= 0
	if l.prompt, l.awaited = false, !alone; alone {
		l.offset, l.end, l.pushed = offset, end, 0
	}
	switch {
	case !lend:
		q.recall()
	case !l.lent:
		if l.able = C.hostrt_reserve_loan(q.c) == 0; l.able {
			l.lent = true
			atomic.AddUint64(q.loanWord(), lentFlag) // before the entry, so that the thread cannot see it alone
		}
	}
	return alone
}

// timeLaunch follows the push of a launch that is alone in the queue.
func (l *loan) timeLaunch() {
	if l.untimed++; !l.lent || l.untimed >= timeEvery {
		l.pushed, l.untimed = time.Since(epoch), 0
	}
}

// recall gives the queue back to its thread, as soon as no waiter has it.
func (q *Queue) recall() {
	l := &q.loan
	if !l.lent {
		return
	}
	l.lent = false
	for {
		word := atomic.LoadUint64(q.loanWord())
		if word&lentFlag == 0 { // the thread has taken it
			l.debt += overdueCost
			return
		}
		if atomic.CompareAndSwapUint64(q.loanWord(), word, word-lentFlag) {
			l.debt += recallCost
			q.endNap()
			return
		}
	}
}

func (q *Queue) endNap() { advance(&q.c.recalls, load(&q.c.recalls)+1) }

// Borrow is for a caller that is about to wait until the queue is idle. If it returns true, the
// caller runs the queue's launch with [Queue.Step], and then calls [Queue.GiveBack].
func (q *Queue) Borrow() bool {
	l := &q.loan
	if !l.awaited {
		l.awaited = true
		if l.prompt = l.pushed == 0 || time.Since(epoch)-l.pushed < promptly && load(&q.c.done.counter) < l.end; l.prompt {
			l.debt = max(l.debt-1, -mostCredit)
		}
	}
	if !l.lent || q.done == q.queued {
		return false
	}
	// The exchange orders an earlier borrower's steps before this one's.
	word := atomic.LoadUint64(q.loanWord())
	return word&(lentFlag|borrowedFlag) == lentFlag && atomic.CompareAndSwapUint64(q.loanWord(), word, word+borrowedFlag)
}

// Step runs the borrowed launch on this thread until it yields, and reports whether it has ended
// instead. It may overlap other calls.
func (q *Queue) Step() bool {
	return C.hostrt_step(C.uintptr_t(uintptr(unsafe.Pointer(q.c))), C.uint64_t(q.loan.offset)) != 0
}

// GiveBack follows [Queue.Borrow]. A launch that has not ended goes on with the next borrower, or
// on the stream's thread.
func (q *Queue) GiveBack(ended bool) {
	if ended {
		q.done = q.loan.end
		advance(&q.c.done.counter, q.done)
	}
	// Orders the steps, and the position, before the next owner's work.
	if atomic.AddUint64(q.loanWord(), C.HOSTRT_TURN-borrowedFlag)&lentFlag == 0 {
		q.endNap()
	}
}
