package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/builtin"
	"github.com/goccl/goccl/internal/choice/tuning"
)

const (
	// sampleMicroseconds is about how long one sample should take.
	sampleMicroseconds = 1000
	// finalists is how many of an algorithm's tunings are timed again with more samples.
	finalists = 3
	// A tuning must beat its algorithm's default by this factor, or noise would pick the winners.
	margin = 1.02
	// A candidate this many times slower than the winner, and slower than a sample should be, is
	// not tried at larger sizes.
	hopeless = 3
)

// bothMemories marks a choice that serves both kinds of buffer.
const bothMemories Memory = "both"

// candidate is one way to run a call.
type candidate struct {
	algorithm string
	tuning    algorithms.Tuning
	time      float64 // microseconds, when last measured
	bytes     int     // at which size that was
	dropped   bool
}

// rated is the time by which a candidate competes with its algorithm's others.
func (c *candidate) rated() float64 {
	if c.tuning == (algorithms.Tuning{}) {
		return c.time / margin
	}
	return c.time
}

// tuner is one rank's search for one collective.
type tuner struct {
	sweep
	*steps
	memories []Memory           // those of the pass under way
	held     map[Memory]buffers // for them, unless a reference makes its own
	results  []tuning.Result
}

// steps counts the first timings of all collectives.
type steps struct {
	done, total int
	progress    func(done, total int)
}

func (s *steps) advance(n int) {
	s.done += n
	s.progress(s.done, s.total)
}

func (t *tuner) kind() algorithms.Kind {
	return t.plan.Collective.ID.Definition().Kind(t.plan.elements[0].typ, t.plan.ops[0])
}

// grids returns the candidates of each algorithm that runs on this job.
func (t *tuner) grids() (grids [][]*candidate) {
	g := t.comm.Group()
	for _, a := range algorithms.All(t.plan.Collective.ID) {
		if builtin.Check(a, g, t.kind()) != nil || t.emulates(a.Name()) {
			continue
		}
		var grid []*candidate
		for _, setting := range a.Grid(g) {
			grid = append(grid, &candidate{algorithm: a.Name(), tuning: setting})
		}
		if grid == nil { // it has no settings, but may still be the fastest
			grid = []*candidate{{algorithm: a.Name()}}
		}
		grids = append(grids, grid)
	}
	return grids
}

// pass finds a winner at each size, for these kinds of memory together.
func (t *tuner) pass(ctx context.Context, memories []Memory) (err error) {
	t.memories, t.held = memories, map[Memory]buffers{}
	if e := t.plan.elements[0]; t.plan.Collective.reference == nil {
		for _, memory := range memories {
			if t.held[memory], err = e.alloc(ctx, t.comm, memory, largest(t.plan.Sizes)/e.typ.Size()); err != nil {
				return err
			}
		}
	}
	grids, builtIn, tuned := t.grids(), &candidate{algorithm: Auto}, map[int]bool{}
	for _, size := range t.plan.Sizes {
		// This also says how many calls a sample of the built-in choice needs.
		bytes, err := t.probe(ctx, size, builtIn)
		switch {
		case t.refused(err):
			t.skipSize(size, grids, err.Error())
		case err != nil:
			return err
		case bytes == 0:
			t.skipSize(size, grids, "such a call has a count of 0")
		case tuned[bytes]:
			t.skipSize(size, grids, "such a call has the same count as a smaller one")
		default:
			tuned[bytes] = true
			if err := t.tuneSize(ctx, size, bytes, grids, builtIn); err != nil {
				return err
			}
		}
	}
	for _, memory := range memories { // in the same order on every rank
		if b := t.held[memory]; b != nil {
			err = cmp.Or(err, b.free())
		}
	}
	return err
}

func (t *tuner) skipSize(size Size, grids [][]*candidate, why string) {
	t.out.skip(fmt.Sprintf("%s of %s: %s", t.plan.Collective.Name, FormatBytes(size.Bytes), why))
	t.advance(len(slices.Concat(grids...)))
}

// probe times a candidate once, and returns the size that its calls have in the tuning file.
func (t *tuner) probe(ctx context.Context, size Size, c *candidate) (bytes int, err error) {
	before := t.comm.Stats()
	if err := t.time(ctx, size, c, 1); err != nil {
		return 0, err
	}
	if t.plan.Collective.reference == nil {
		l := t.lay(size)
		return max(l.src.count, l.dst.count) * t.checker.typ.Size(), nil
	}
	// Ranks may differ in their buffers' lengths. They agree on Count, which the collective's Check may set.
	after := t.comm.Stats()
	return int((after.Bytes - before.Bytes) / (after.Calls - before.Calls)), nil
}

// tuneSize records each algorithm's best at a size, which the tuning file knows as bytes.
func (t *tuner) tuneSize(ctx context.Context, size Size, bytes int, grids [][]*candidate, builtIn *candidate) error {
	name, memory := t.plan.Collective.Name, t.memories[0]
	if len(t.memories) > 1 {
		memory = bothMemories
	}
	var winner *candidate
	for _, grid := range grids {
		best, err := t.search(ctx, size, grid)
		if err != nil {
			return err
		}
		if best == nil {
			continue
		}
		t.results = append(t.results, tuning.Result{
			Collective: name, Bytes: bytes, Symmetric: memory == Symmetric, Algorithm: best.algorithm, Tuning: best.tuning, Microseconds: best.time,
		})
		if winner == nil || best.time < winner.time {
			winner = best
		}
	}
	if winner == nil {
		return fmt.Errorf("no algorithm runs %s of %s on this job; goccl check says why", name, FormatBytes(size.Bytes))
	}
	for _, c := range slices.Concat(grids...) {
		c.dropped = c.dropped || c.time > max(hopeless*winner.time, sampleMicroseconds)
	}
	if err := t.time(ctx, size, builtIn, t.plan.Samples); err != nil {
		return err
	}
	t.out.choice(Choice{name, memory, bytes, winner.algorithm, winner.tuning, winner.time, builtIn.time}, 100*t.done/t.total)
	return nil
}

// search times a grid once and its best few again. It returns nil if none of it runs.
func (t *tuner) search(ctx context.Context, size Size, grid []*candidate) (*candidate, error) {
	var live []*candidate
	for _, c := range grid {
		if !c.dropped {
			err := t.time(ctx, size, c, 1)
			if err == nil {
				live = append(live, c)
			} else if !t.refused(err) {
				return nil, err
			}
		}
		t.advance(1)
	}
	if live == nil {
		return nil, nil
	}
	faster := func(a, b *candidate) int { return cmp.Compare(a.rated(), b.rated()) }
	slices.SortStableFunc(live, faster)
	var final []*candidate
	for place, c := range live {
		if place < finalists || c.tuning == (algorithms.Tuning{}) {
			if err := t.time(ctx, size, c, t.plan.Samples); err != nil {
				return nil, err
			}
			final = append(final, c)
		}
	}
	return slices.MinFunc(final, faster), nil
}

// time checks a candidate and measures it, out of place. Over two kinds of memory it takes the
// geometric mean, in which the same factor weighs the same on the fast kind as on the slow.
func (t *tuner) time(ctx context.Context, size Size, c *candidate, samples int) error {
	k := call{collective: t.plan.Collective.ID, typ: t.plan.elements[0].typ, op: t.plan.ops[0]}
	if c.algorithm != Auto {
		k.options = []goccl.Option{goccl.WithAlgorithm(c.algorithm), goccl.WithTuning(c.tuning)}
	}
	// Until there is a time to go by, guess at 100 GB/s.
	expected := float64(size.Bytes) / 1e5
	if c.time > 0 {
		expected = c.time * max(1, float64(size.Bytes)/float64(c.bytes)/2)
	}
	calls := cmp.Or(size.Iters, max(int(min(sampleMicroseconds/expected, float64(t.plan.Iters))), 1))
	t.timer.Samples = samples
	product := 1.0
	for _, memory := range t.memories {
		t.buffers = t.held[memory]
		result, err := t.runSize(ctx, &k, size, &Row{Memory: memory, Iters: calls})
		if err != nil {
			return err
		}
		if *result.Wrong > 0 {
			return fmt.Errorf("%s (%v) got %d elements wrong in %s of %s; please report this as a bug",
				c.algorithm, c.tuning, *result.Wrong, t.plan.Collective.Name, FormatBytes(size.Bytes))
		}
		product *= result.Microseconds
	}
	c.time, c.bytes = math.Pow(product, 1/float64(len(t.memories))), size.Bytes
	return nil
}
