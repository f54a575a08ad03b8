package pointtopoint

import (
	"cmp"
	"slices"
)

// extent is the memory that a transfer uses.
type extent struct {
	start, end uintptr
	index      int // in others, or -1 for a transfer with this rank itself
}

// pairInPlace finds the receives in place. Any other overlap runs as it is: the kernel never looks
// at what it copies, so a race spoils only the bytes that are shared.
func (b *batch) pairInPlace() {
	if len(b.others) < 2 {
		return
	}
	b.extents = b.extents[:0]
	add := func(t transfer, index int) {
		if t.bytes > 0 {
			b.extents = append(b.extents, extent{t.ptr, t.ptr + uintptr(t.bytes), index})
		}
	}
	for i, t := range b.others {
		add(t, i)
	}
	for i, t := range b.sent {
		add(t, -1)
		add(b.received[i], -1)
	}
	slices.SortFunc(b.extents, func(x, y extent) int { return cmp.Compare(x.start, y.start) })
	for rest := b.extents; len(rest) > 0; {
		n, end := 1, rest[0].end // of a run of extents that overlap
		for ; n < len(rest) && rest[n].start < end; n++ {
			end = max(end, rest[n].end)
		}
		if n == 2 {
			b.tie(rest[0], rest[1])
		}
		rest = rest[n:]
	}
}

// tie makes a receive wait for a send, if x and y are such a pair in one buffer. It leaves out a
// send of a later round: ranks that all had that group would wait for each other.
func (b *batch) tie(x, y extent) {
	if x.start != y.start || x.end != y.end || min(x.index, y.index) < 0 {
		return
	}
	if b.others[y.index].sending {
		x, y = y, x
	}
	if send, receive := &b.others[x.index], &b.others[y.index]; send.sending && !receive.sending && send.round <= receive.round {
		receive.replaces = x.index + 1
	}
}

// ownCopy is a copy between two ranges of this rank's memory that are apart.
type ownCopy struct {
	to, from uintptr
	bytes    int
}

// ownCopies returns what to copy, in order, for a transfer with this rank itself. A GPU's copy is
// undefined throughout if its ranges overlap. So then only the two ends are copied, and the bytes
// that are left out lie in the overlap both where they come from and where they would go.
func ownCopies(to, from uintptr, bytes int) [2]ownCopy {
	shift := int(min(max(to, from)-min(to, from), uintptr(bytes)))
	second := min(shift, bytes-shift)
	part := func(offset, n int) ownCopy { return ownCopy{to + uintptr(offset), from + uintptr(offset), n} }
	if to > from {
		return [2]ownCopy{part(bytes-shift, shift), part(0, second)}
	}
	return [2]ownCopy{part(0, shift), part(bytes-second, second)}
}
