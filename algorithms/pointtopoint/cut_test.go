package pointtopoint

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/transport"
)

// traffic holds how many transfers go from one rank to another.
type traffic [][]int

func randomTraffic(random *rand.Rand) traffic {
	ranks := 2 + random.IntN(6)
	ring, density := random.IntN(3) == 0, random.Float64()
	counts := make(traffic, ranks)
	for from := range counts {
		counts[from] = make([]int, ranks)
		for to := range ranks {
			if ring && to == (from+1)%ranks || !ring && to != from && random.Float64() < density {
				counts[from][to] = random.IntN(40) >> random.IntN(3)
			}
		}
	}
	return counts
}

// group lists a rank's transfers: all sends first, all receives first, or mixed. Each is stamped
// with its place in its queue, and some receives use the buffer of a send.
func (counts traffic) group(random *rand.Rand, rank int) []transfer {
	var sends, receives []transfer
	for peer := range counts {
		sends = append(sends, slices.Repeat([]transfer{{peer: peer, sending: true}}, counts[rank][peer])...)
		receives = append(receives, slices.Repeat([]transfer{{peer: peer}}, counts[peer][rank])...)
	}
	for i := range sends {
		sends[i].ptr = uintptr(2 * i)
	}
	for i, send := range random.Perm(len(receives)) {
		receives[i].ptr = uintptr(2*send + random.IntN(2))
	}
	group := slices.Concat(sends, receives)
	switch random.IntN(3) {
	case 0:
		group = slices.Concat(receives, sends)
	case 1:
		random.Shuffle(len(group), func(i, j int) { group[i], group[j] = group[j], group[i] })
	}
	seen := map[int]algorithms.Stamp{}
	for i := range group {
		group[i].bytes, group[i].stamp = 1, seen[group[i].queue()]
		seen[group[i].queue()]++
	}
	return group
}

// launchesOf does to a call what a plan does, and checks the launches' sizes and pairs in place.
func launchesOf(t *testing.T, group []transfer, ranks, room int) [][]transfer {
	t.Helper()
	b := batch{others: group}
	b.numberRounds(ranks)
	b.pairInPlace()
	launches := new(cutter).cut(slices.Clone(group), room)
	inPlace, sent := map[uintptr]bool{}, map[uintptr]bool{}
	for _, x := range group {
		inPlace[x.ptr] = inPlace[x.ptr] || x.replaces != 0
	}
	for _, launch := range launches {
		if len(launch) > room || len(launch) == 0 && len(group) > 0 {
			t.Fatalf("a launch has %d transfers, and there is room for %d", len(launch), room)
		}
		for _, x := range launch {
			waits := x.replaces != 0 && launch[x.replaces-1].sending && launch[x.replaces-1].ptr == x.ptr
			if want := !x.sending && inPlace[x.ptr] && !sent[x.ptr]; waits != want || x.replaces != 0 && !waits {
				t.Fatalf("%+v should wait for its send: %v", x, want)
			}
		}
		for _, x := range launch {
			sent[x.ptr] = sent[x.ptr] || x.sending
		}
	}
	return launches
}

// simulate runs each rank's launches in turn, and returns how many transfers are done when nothing
// can move. A duct holds only part of a transfer, so a send ends only together with its receive.
func simulate(t *testing.T, launches [][][]transfer) (done int) {
	t.Helper()
	type end struct{ rank, queue int }
	const gone = -1 // the peer of a transfer that is done
	for {
		heads := map[end]*transfer{}
		for rank := range launches {
			for len(launches[rank]) > 0 && !slices.ContainsFunc(launches[rank][0], func(x transfer) bool { return x.peer != gone }) {
				launches[rank] = launches[rank][1:]
			}
			for _, running := range launches[rank][:min(len(launches[rank]), 1)] {
				for i, x := range slices.Backward(running) {
					if x.peer != gone {
						heads[end{rank, x.queue()}] = &running[i]
					}
				}
			}
		}
		for before := -1; before != len(heads); { // keep those that can all move at once
			before = len(heads)
			for at, x := range heads {
				blocked := heads[end{x.peer, 2*at.rank + 1 - at.queue%2}] == nil
				if x.replaces != 0 {
					send := &launches[at.rank][0][x.replaces-1]
					blocked = blocked || send.peer != gone && heads[end{at.rank, send.queue()}] != send
				}
				if blocked {
					delete(heads, at)
				}
			}
		}
		if len(heads) == 0 {
			return done
		}
		for at, x := range heads {
			if other := heads[end{x.peer, 2*at.rank + 1 - at.queue%2}]; other.stamp != x.stamp {
				t.Fatalf("rank %d's transfer %d with rank %d met transfer %d", at.rank, x.stamp, x.peer, other.stamp)
			}
			x.peer = gone
			done++
		}
	}
}

// apart keeps a call's buffers from being in place.
func apart(group []transfer) []transfer {
	for i := range group {
		group[i].ptr = uintptr(i)
	}
	return group
}

// Each rank lists its transfers in its own way, and has a table of its own size. Some make several
// calls. One may make a call for each transfer, and then no buffer is in place, as in a cycle of
// those every rank needs its send and its receive in one call.
func TestCutsNeverDeadlock(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		counts := randomTraffic(random)
		ranks, total := len(counts), 0
		ungrouped := random.IntN(2 * ranks)
		launches := make([][][]transfer, ranks)
		for rank := range ranks {
			group := counts.group(random, rank)
			total += len(group)
			calls := [][]transfer{group}
			if ungrouped < ranks {
				apart(group)
			}
			if rank == ungrouped {
				slices.SortStableFunc(group, func(x, y transfer) int { return cmp.Compare(x.stamp, y.stamp) })
				calls = slices.Collect(slices.Chunk(group, 1))
			} else if split := algorithms.Stamp(random.IntN(40)); split < 10 {
				calls = [][]transfer{
					slices.DeleteFunc(slices.Clone(group), func(x transfer) bool { return x.stamp > split }),
					slices.DeleteFunc(group, func(x transfer) bool { return x.stamp <= split }),
				}
			}
			for _, call := range calls {
				launches[rank] = append(launches[rank], launchesOf(t, call, ranks, 2*(ranks-1)+random.IntN(30))...)
			}
		}
		if done := simulate(t, launches); done != total {
			t.Fatalf("seed %d: deadlock after %d of %d transfers; traffic %v", seed, done, total, counts)
		}
	}
}

// Each rank ends its calls where it likes, so the two ends of a transfer give it different rounds.
func TestCutsFinishWhateverFinishesRoundByRound(t *testing.T) {
	finished := 0
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 1))
		counts := randomTraffic(random)
		ranks, total := len(counts), 0
		rounds, launches := make([][][]transfer, ranks), make([][][]transfer, ranks)
		for rank := range ranks {
			group := counts.group(random, rank)
			total += len(group)
			for call := range slices.Chunk(group, 1+random.IntN(3*len(group)+1)) {
				launches[rank] = append(launches[rank], launchesOf(t, call, ranks, 2*(ranks-1)+random.IntN(30))...)
				rounds[rank] = append(rounds[rank], roundsOf(call)...)
			}
		}
		if simulate(t, rounds) != total {
			continue
		}
		finished++
		if done := simulate(t, launches); done != total {
			t.Fatalf("seed %d: deadlock after %d of %d transfers; traffic %v", seed, done, total, counts)
		}
	}
	if finished < 100 {
		t.Errorf("only %d programs finish round by round, which tests too little", finished)
	}
}

// roundsOf gives each round of a call a launch of its own.
func roundsOf(call []transfer) (rounds [][]transfer) {
	places := make([]int, len(call))
	for i, x := range call {
		if x.round == len(rounds) {
			rounds = append(rounds, nil)
		}
		places[i], x.replaces = len(rounds[x.round]), 0
		rounds[x.round] = append(rounds[x.round], x)
	}
	for i, x := range call {
		if send := x.replaces - 1; send >= 0 && call[send].round == x.round {
			rounds[x.round][places[i]].replaces = places[send] + 1
		}
	}
	return rounds
}

// The peer makes a call for each transfer, and all its sends come first.
func TestAnyOrderOfThePeersNeedsOneLaunch(t *testing.T) {
	const n = 20
	for room, want := range map[int]bool{2 * n: true, 2*n - 1: false} {
		group := apart(traffic{{0, n}, {n, 0}}.group(rand.New(rand.NewPCG(0, 0)), 0))
		var peer [][]transfer
		for i := range 2 * n {
			peer = append(peer, []transfer{{sending: i < n, stamp: algorithms.Stamp(i % n)}})
		}
		if done := simulate(t, [][][]transfer{launchesOf(t, group, 2, room), peer}); (done == 4*n) != want {
			t.Errorf("with room for %d, %d of %d transfers were done", room, done, 4*n)
		}
	}
}

func TestTheLargeTableFitsItsMesh(t *testing.T) {
	for _, nodes := range [][][]int{{{0, 1}}, {{0}, {1}}} {
		for _, kind := range []device.Kind{device.Host, device.CUDA} {
			if _, capacity := largeTable.Fit(&transport.Topology{Size: mostLargeTableRanks, Nodes: nodes}, kind); capacity == 0 {
				t.Errorf("%v in nodes %v would refuse the mesh", kind, nodes)
			}
		}
	}
}
