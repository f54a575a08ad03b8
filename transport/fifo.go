package transport

// fifo is a queue of fixed capacity.
type fifo[T any] struct {
	items      []T
	first, len int
}

func newFIFO[T any](capacity int) fifo[T] { return fifo[T]{items: make([]T, capacity)} }

func (q *fifo[T]) full() bool { return q.len == len(q.items) }

// at returns the item with i others ahead of it.
func (q *fifo[T]) at(i int) *T {
	if i += q.first; i >= len(q.items) {
		i -= len(q.items)
	}
	return &q.items[i]
}

// push adds an item to a queue that is not full.
func (q *fifo[T]) push(item T) {
	*q.at(q.len) = item
	q.len++
}

func (q *fifo[T]) pop() {
	var zero T
	q.items[q.first] = zero
	q.len--
	if q.first++; q.first == len(q.items) {
		q.first = 0
	}
}
