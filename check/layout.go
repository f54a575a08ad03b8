package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl/algorithms"
)

// guardBytes lie on each side of a buffer. It is also the alignment that shifts start from.
const guardBytes = 256

// place is where a buffer lies.
type place struct {
	symmetric bool
	shift     int // elements past an aligned address; for ordinary memory, times the rank plus one
}

// layout is where a call's buffers lie.
type layout struct {
	to, from place
	inPlace  bool // both lie at to
}

var (
	symmetricApart   = layout{to: place{symmetric: true}, from: place{symmetric: true}}
	symmetricInPlace = layout{to: place{symmetric: true}, inPlace: true}
	ordinaryApart    = layout{to: place{shift: 1}, from: place{shift: 3}}
	ordinaryInPlace  = layout{inPlace: true}

	mainLayouts = []layout{symmetricApart, ordinaryInPlace, symmetricInPlace, ordinaryApart}
)

func (p place) String() string {
	if p.symmetric {
		return fmt.Sprintf("symmetric+%d", p.shift)
	}
	return fmt.Sprintf("ordinary+%d×(rank+1)", p.shift)
}

func (l layout) String() string {
	if l.inPlace {
		return fmt.Sprintf("in place in %v", l.to)
	}
	return fmt.Sprintf("to %v from %v", l.to, l.from)
}

// region is a call's buffer with its guards.
type region struct {
	ptr   uintptr
	bytes int
}

// pool is one allocation that regions are cut from.
type pool struct {
	typ       algorithms.Type
	symmetric bool
}

// cut is a region in a pool that is yet to be allocated. Its numbers count elements.
type cut struct {
	pool
	start, first, end int // first is where the buffer begins
}

// layOut gives calls their buffers, which do not overlap.
func (t *trial) layOut(calls []*call) (free func() error, err error) {
	var pools []pool
	sizes, cuts := map[pool]int{}, map[*call][]cut{}
	for _, c := range calls {
		dst, src := t.lengths(c)
		reserve := func(p place, n int) {
			key, guard := pool{c.kind.Type, p.symmetric}, guardBytes/c.kind.Type.Size()
			start := sizes[key]
			if start == 0 {
				pools = append(pools, key)
			}
			if !p.symmetric {
				p.shift *= t.Rank() + 1
			}
			first := start + guard + p.shift%guard
			sizes[key] = (first + n + 2*guard - 1) / guard * guard
			cuts[c] = append(cuts[c], cut{key, start, first, sizes[key]})
		}
		if c.inPlace {
			reserve(c.to, max(dst, src))
		} else {
			reserve(c.to, dst)
			reserve(c.from, src)
		}
	}
	buffers, free, err := t.allocate(pools, sizes)
	if err != nil {
		return nil, err
	}
	for _, c := range calls {
		c.regions = nil
		for _, cut := range cuts[c] {
			size := c.kind.Type.Size()
			c.regions = append(c.regions, region{buffers[cut.pool].Ptr() + uintptr(cut.start*size), (cut.end - cut.start) * size})
		}
		to, from := cuts[c][0], cuts[c][len(cuts[c])-1]
		dst, src := t.lengths(c)
		if c.inPlace && dst < src {
			to.first += t.Rank() * c.count
		} else if c.inPlace && src < dst {
			from.first += t.Rank() * c.count
		}
		c.dst, c.src = buffers[to.pool].view(to.first, dst), buffers[from.pool].view(from.first, src)
	}
	return free, nil
}

func (t *trial) shares(oneEach bool) int {
	if oneEach {
		return t.Size()
	}
	return 1
}

func (t *trial) lengths(c *call) (dst, src int) {
	return c.count * t.shares(c.dstShares), c.count * t.shares(c.srcShares)
}

func (t *trial) allocate(pools []pool, sizes map[pool]int) (buffers map[pool]buffer, free func() error, err error) {
	buffers = map[pool]buffer{}
	for _, p := range pools {
		if p.symmetric {
			buffers[p], err = elements[p.typ].alloc(t.Comm, sizes[p])
		} else {
			var ptr uintptr
			// In a set-up, since a GPU may hold an allocation up while another rank's kernel waits.
			err = t.Group().SetUp(t.ctx, "allocate ordinary memory", func(context.Context) (err error) {
				ptr, err = t.Device().Alloc(sizes[p] * p.typ.Size())
				return err
			})
			if err == nil {
				buffers[p], err = elements[p.typ].wrap(t.Comm, ptr, sizes[p])
			}
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return buffers, func() error {
		return t.Group().SetUp(t.ctx, "free memory", func(context.Context) error {
			var errs []error
			for _, p := range pools {
				if errs = append(errs, buffers[p].Free()); !p.symmetric {
					errs = append(errs, t.Device().Free(buffers[p].Ptr()))
				}
			}
			return errors.Join(errs...)
		})
	}, nil
}
