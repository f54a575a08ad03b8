package channel

import "sync"

// loan keeps a group's device, and so its memory, for as long as memory channels of other ranks in
// this process point into it. Their kernels use the owner's own addresses, so a release would make
// them fault; and waiting for them would hang a goroutine that closes its ranks one by one.
type loan struct {
	id      uint64
	holders int          // the owner and the borrowers; guarded by loans.mu
	release func() error // set when the owner lets go
}

var loans struct {
	mu     sync.Mutex
	lastID uint64
	byID   map[uint64]*loan
}

func newLoan() *loan {
	loans.mu.Lock()
	defer loans.mu.Unlock()
	if loans.byID == nil {
		loans.byID = map[uint64]*loan{}
	}
	loans.lastID++
	l := &loan{id: loans.lastID, holders: 1}
	loans.byID[l.id] = l
	return l
}

// borrow returns nil if the owner has closed.
func borrow(id uint64) *loan {
	loans.mu.Lock()
	defer loans.mu.Unlock()
	l := loans.byID[id]
	if l != nil {
		l.holders++
	}
	return l
}

// close runs release now, or leaves it to the last borrower. l is nil if the group never opened.
func (l *loan) close(release func() error) error {
	if l == nil {
		return release()
	}
	loans.mu.Lock()
	delete(loans.byID, l.id)
	l.release = release
	loans.mu.Unlock()
	return l.repay()
}

func (l *loan) repay() error {
	loans.mu.Lock()
	l.holders--
	last := l.holders == 0
	loans.mu.Unlock()
	if last {
		return l.release()
	}
	return nil
}
