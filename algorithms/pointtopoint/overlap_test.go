package pointtopoint

import (
	"slices"
	"testing"
)

func TestOnlyALonePairIsInPlace(t *testing.T) {
	send := func(start, end int) transfer {
		return transfer{ptr: uintptr(start), bytes: end - start, peer: 1, sending: true}
	}
	recv := func(start, end int) transfer { return transfer{ptr: uintptr(start), bytes: end - start, peer: 1} }
	for name, test := range map[string]struct {
		others, own []transfer
		replaces    []int
	}{
		"a pair":               {[]transfer{recv(4, 8), send(4, 8)}, nil, []int{2, 0}},
		"between neighbours":   {[]transfer{send(4, 8), send(0, 4), recv(8, 9), recv(4, 8), recv(5, 5)}, nil, []int{0, 0, 0, 1, 0}},
		"beside an overlap":    {[]transfer{send(4, 8), recv(4, 8), recv(0, 4), recv(0, 4)}, nil, []int{0, 1, 0, 0}},
		"a later send":         {[]transfer{send(0, 4), send(4, 8), recv(4, 8), recv(0, 4)}, nil, []int{0, 0, 0, 1}},
		"unequal lengths":      {[]transfer{send(4, 8), recv(4, 7)}, nil, []int{0, 0}},
		"two sends":            {[]transfer{send(4, 8), send(4, 8)}, nil, []int{0, 0}},
		"inside a third":       {[]transfer{send(4, 8), recv(4, 8), send(0, 9), send(1, 2)}, nil, []int{0, 0, 0, 0}},
		"under an own receive": {[]transfer{send(4, 8), recv(4, 8)}, []transfer{send(0, 1), recv(7, 8)}, []int{0, 0}},
	} {
		b := batch{others: test.others, sent: test.own[:len(test.own)/2], received: test.own[len(test.own)/2:]}
		b.numberRounds(2)
		b.pairInPlace()
		if !slices.EqualFunc(b.others, test.replaces, func(x transfer, want int) bool { return x.replaces == want }) {
			t.Errorf("%s: got %+v; want them to replace %v", name, b.others, test.replaces)
		}
	}
}

func TestOwnCopiesNeverOverlapAndLeaveOutOnlyTheOverlap(t *testing.T) {
	const from = 12
	for to := range 2 * from {
		for n := range from {
			memory := make([]int, 3*from)
			for i := range memory {
				memory[i] = i
			}
			for _, c := range ownCopies(uintptr(to), from, n) {
				if int(max(c.to, c.from)-min(c.to, c.from)) < c.bytes {
					t.Fatalf("%d bytes to %d: %+v overlaps", n, to, c)
				}
				copy(memory[c.to:], memory[c.from:][:c.bytes])
			}
			shared := func(i int) bool { return i >= max(to, from) && i < min(to, from)+n }
			for i, got := range memory {
				want, received := i, i >= to && i < to+n
				if received {
					want = i - to + from
				}
				if got != want && (!shared(i) || !shared(want)) {
					t.Fatalf("%d bytes to %d: byte %d came from %d, not from %d", n, to, i, got, want)
				}
			}
		}
	}
}
