package transport

import (
	"os"
	"sync"
)

// parcel is what one SendFiles delivers, or the reason why it could not be taken in.
type parcel struct {
	data  []byte
	files []*os.File
	err   error
}

type address struct{ peer, tag int }

// inbox holds parcels until they are asked for.
type inbox struct {
	mu      sync.Mutex
	parcels map[address][]parcel
	changed chan struct{} // if anyone waits
	closed  bool
}

// put takes over the parcel's files, and reports whether the inbox is still open.
func (b *inbox) put(from address, p parcel) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		closeFiles(p.files)
		return false
	}
	if b.parcels == nil {
		b.parcels = map[address][]parcel{}
	}
	b.parcels[from] = append(b.parcels[from], p)
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
	return true
}

// take returns the oldest parcel from an address, or else a channel that closes when one may be there.
func (b *inbox) take(from address) (parcel, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue := b.parcels[from]
	if len(queue) == 0 {
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		return parcel{}, b.changed
	}
	if b.parcels[from] = queue[1:]; len(queue) == 1 {
		delete(b.parcels, from)
	}
	return queue[0], nil
}

func (b *inbox) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, queue := range b.parcels {
		for _, p := range queue {
			closeFiles(p.files)
		}
	}
	b.parcels, b.closed = nil, true
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
