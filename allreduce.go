package goccl

import "github.com/goccl/goccl/algorithms"

// AllReduce queues work that combines every rank's src into every rank's dst. The two have one
// length, and are the same memory or apart. A call that is refused leaves the communicator usable.
func AllReduce[T Element](c *Comm, dst, src *Buffer[T], op Op, opts ...Option) error {
	return c.allReduce(dst.get(), src.get(), op, merge(opts))
}

func (c *Comm) allReduce(dst, src *view, op Op, o Option) error {
	if err := c.enterWith(dst, src); err != nil {
		return err
	}
	defer c.turn.Unlock()
	if dst.count != src.count {
		return c.errorf("AllReduce's dst has %d elements and src %d; use equal lengths", dst.count, src.count)
	}
	if dst.Ptr != src.Ptr && overlap(dst, src) {
		return c.errorf("AllReduce's dst (%v) and src (%v) partly overlap; use the same buffer, or two that are apart", dst.describe(), src.describe())
	}
	r := request{collective: algorithms.AllReduce, kind: algorithms.Kind{Type: dst.typ, Op: op}, count: dst.count}
	r.dst, r.src = dst.Operand, src.Operand
	return c.queue(&r, &o)
}

// enterWith takes the turn if the communicator can use both buffers.
func (c *Comm) enterWith(dst, src *view) error {
	err := c.enter()
	if err != nil {
		return err
	}
	if err = dst.check(c); err == nil {
		err = src.check(c)
	}
	if err != nil {
		c.turn.Unlock()
	}
	return err
}

func overlap(a, b *view) bool { return a.Ptr < b.end() && b.Ptr < a.end() }
