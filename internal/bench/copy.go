package bench

import (
	"cmp"
	"context"

	"github.com/goccl/goccl"
)

// Copy measures the rate of the device's own copies, counting bytes read and bytes written. All
// ranks copy at once, and those that share a device add up.
func Copy(ctx context.Context, job Job, sizes []Size, m Method, out *Recorder) error {
	if err := cmp.Or(m.check(), job.checkMemory(2*largest(sizes))); err != nil {
		return err
	}
	return measure(ctx, job, "copy", m, out, func(r *rank) error {
		c := r.comm
		check, err := newChecker(ctx, c, bytesElement)
		if err != nil {
			return err
		}
		b, err := bytesElement.alloc(ctx, c, Ordinary, max(largest(sizes), 1))
		if err != nil {
			return err
		}
		r.out.table(figureTable)
		for i, size := range sizes {
			all := span{0, size.Bytes}
			k := &call{layout: layout{src: all, dst: all, want: []expected{{span: all, ranks: span{c.Rank(), 1}}}}}
			p := newPattern(bytesElement, goccl.Max, c.Size(), uint32(i))
			dst, src := b.addresses(k)
			if err := check.reset(b, k, p); err != nil {
				return err
			}
			took, err := r.timer.microseconds(ctx, cmp.Or(size.Iters, m.Iters), func() error { return c.Stream().Copy(dst, src, size.Bytes) })
			if err != nil {
				return err
			}
			if err := r.tally(ctx, check, b, k, p); err != nil {
				return err
			}
			r.out.figure(Figure{"copy rate", size.Bytes, gigabytesPerSecond(2*size.Bytes*c.Group().Sharers(), took), "GB/s"})
		}
		return nil
	})
}
