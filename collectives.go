package goccl

import (
	"cmp"

	"github.com/goccl/goccl/algorithms"
)

// AllReduce queues work that combines every rank's src into every rank's dst. The two have one
// length, and are the same memory or apart. A call that is refused leaves the communicator usable.
func AllReduce[T Element](c *Comm, dst, src *Buffer[T], op Op, opts ...Option) error {
	return c.allReduce(dst.get(), src.get(), op, merge(opts))
}

// AllGather queues work that puts each rank's src into every rank's dst, in rank order. dst is Size
// times as long as src. In place, src is this rank's share of dst.
func AllGather[T Element](c *Comm, dst, src *Buffer[T], opts ...Option) error {
	return c.shared(algorithms.AllGather, dst.get(), src.get(), Sum, merge(opts))
}

// ReduceScatter queues work that combines share i of every rank's src into the dst of rank i. src
// is Size times as long as dst. In place, dst is this rank's share of src.
func ReduceScatter[T Element](c *Comm, dst, src *Buffer[T], op Op, opts ...Option) error {
	return c.shared(algorithms.ReduceScatter, dst.get(), src.get(), op, merge(opts))
}

// AllToAll queues work that puts share j of the src of rank i into share i of the dst of rank j.
// The two have one length, which Size divides, and are the same memory or apart.
func AllToAll[T Element](c *Comm, dst, src *Buffer[T], opts ...Option) error {
	return c.shared(algorithms.AllToAll, dst.get(), src.get(), Sum, merge(opts))
}

// Broadcast queues work that copies the root's src into every rank's dst, the root's too. There the
// two have one length, and are the same memory or apart. Other ranks' src is ignored, and may be nil.
func Broadcast[T Element](c *Comm, dst, src *Buffer[T], root int, opts ...Option) error {
	return c.rooted(algorithms.Broadcast, dst.get(), src.get(), Sum, root, merge(opts))
}

// Reduce queues work that combines every rank's src into the root's dst. There the two have one
// length, and are the same memory or apart. Other ranks' dst is ignored, and may be nil.
func Reduce[T Element](c *Comm, dst, src *Buffer[T], op Op, root int, opts ...Option) error {
	return c.rooted(algorithms.Reduce, src.get(), dst.get(), op, root, merge(opts))
}

// Barrier queues work that ends once every rank's stream has reached its own Barrier. What the
// ranks of a node did to each other's memory before it is visible after it. The host does not wait.
func Barrier(c *Comm, opts ...Option) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.turn.Unlock()
	o := merge(opts)
	return c.queue(&request{collective: algorithms.Barrier}, &o)
}

func (c *Comm) allReduce(dst, src *view, op Op, o Option) error {
	if err := c.enterWith(dst, src); err != nil {
		return err
	}
	defer c.turn.Unlock()
	if err := c.checkAlike(algorithms.AllReduce, dst, src); err != nil {
		return err
	}
	r := request{collective: algorithms.AllReduce, kind: algorithms.Kind{Type: dst.typ, Op: op}, count: dst.count}
	r.dst, r.src = dst.Operand, src.Operand
	return c.queue(&r, &o)
}

// shared queues a collective in which one buffer, or both, has a share for each rank.
func (c *Comm) shared(id algorithms.Collective, dst, src *view, op Op, o Option) error {
	if err := c.enterWith(dst, src); err != nil {
		return err
	}
	defer c.turn.Unlock()
	r := request{collective: id, kind: algorithms.Kind{Type: dst.typ, Op: op}, dst: dst.Operand, src: src.Operand}
	long, short, shortOperand := dst, src, &r.src
	if id == algorithms.ReduceScatter {
		long, short, shortOperand = src, dst, &r.dst
	}
	r.count = long.count / c.Size()
	length, place, rule := r.count, long.Ptr+uintptr(c.Rank()*r.count*dst.typ.Size()), "this rank's share of the longer as the shorter"
	if id == algorithms.AllToAll {
		length, place, rule = long.count, long.Ptr, "the same buffer"
	}
	switch {
	case short.count == length && long.count%c.Size() == 0:
	case id == algorithms.AllToAll:
		return c.errorf("AllToAll's dst has %d elements and src %d; use equal lengths that %d ranks divide", dst.count, src.count, c.Size())
	default:
		return c.errorf("%v's dst has %d elements and src %d; with %d ranks and a share of %d, the other needs %d",
			id, dst.count, src.count, c.Size(), short.count, c.Size()*short.count)
	}
	if short.Ptr != place && overlap(dst, src) {
		return c.errorf("%v's dst (%v) and src (%v) overlap; use %s, or two that are apart", id, dst.describe(), src.describe(), rule)
	}
	if short.Ptr == place && id != algorithms.AllToAll {
		*shortOperand = private(short)
	}
	return c.queue(&r, &o)
}

// rooted queues a collective in which every rank has one buffer, and the root another.
func (c *Comm) rooted(id algorithms.Collective, common, roots *view, op Op, root int, o Option) error {
	if err := c.enterWith(common, common); err != nil {
		return err
	}
	defer c.turn.Unlock()
	if root < 0 || root >= c.Size() {
		return c.errorf("%v's root is %d; name a rank from 0 to %d", id, root, c.Size()-1)
	}
	r := request{collective: id, kind: algorithms.Kind{Type: common.typ, Op: op}, count: common.count, root: root, dst: common.Operand}
	if root == c.Rank() {
		if err := cmp.Or(roots.check(c), c.checkAlike(id, common, roots)); err != nil {
			return err
		}
		r.src = private(roots)
	}
	if id == algorithms.Reduce {
		r.dst, r.src = r.src, r.dst
	}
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

func (c *Comm) checkAlike(id algorithms.Collective, a, b *view) error {
	if a.count != b.count {
		return c.errorf("%v's buffers have %d and %d elements; use equal lengths", id, a.count, b.count)
	}
	if a.Ptr != b.Ptr && overlap(a, b) {
		return c.errorf("%v's buffers (%v and %v) partly overlap; use the same buffer, or two that are apart", id, a.describe(), b.describe())
	}
	return nil
}

// private returns an operand that rightly differs from rank to rank. It counts as ordinary memory,
// so ranks do not compare it and no algorithm looks for it at a peer.
func private(v *view) algorithms.Operand { return algorithms.Operand{Ptr: v.Ptr} }
