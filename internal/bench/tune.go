package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// TuneOptions says what to tune all-reduce for.
type TuneOptions struct {
	Sizes  []Size
	Type   string
	Method // Iters is the most calls in a sample; Samples are the finalists'
	// Progress is told, on rank 0, what part of the search is done.
	Progress func(done, total int)
}

// Tune searches every algorithm's grid at each size, for both kinds of memory, and checks every
// result. The ranks decide from the same gathered times, so they agree. The table is nil in a
// process that does not have rank 0.
func Tune(ctx context.Context, job Job, o TuneOptions, out *Recorder) (table *tuning.Table, err error) {
	p, err := o.plan(job)
	if err != nil {
		return nil, err
	}
	job.Config.TuningFile, job.Config.Selector = "off", nil // the winners are compared with the defaults
	err = measure(ctx, job, "tune", o.Method, out, func(r *rank) error {
		t := &tuner{sweep: sweep{rank: r, plan: p}, progress: func(int, int) {}}
		if r.comm.Rank() == 0 && o.Progress != nil {
			t.progress = o.Progress
		}
		err := t.run(ctx)
		if r.comm.Rank() == 0 {
			table = &tuning.Table{Key: tuning.KeyOf(r.comm.Group()), Results: t.results}
		}
		return err
	})
	return table, err
}

func (o TuneOptions) plan(job Job) (*plan, error) {
	sizes := slices.SortedFunc(slices.Values(o.Sizes), func(a, b Size) int { return cmp.Compare(a.Bytes, b.Bytes) })
	p, err := Options{
		Collective: &Collectives[0], Sizes: slices.Compact(sizes), Types: []string{o.Type}, Ops: []string{"sum"},
		Algorithms: []string{Auto}, Memories: []Memory{Symmetric, Ordinary}, Checks: 1, Method: o.Method,
	}.plan(job.Config.Size)
	switch {
	case err != nil:
		return nil, err
	case len(p.elements) != 1:
		return nil, errors.New("one table serves all types; tune with the one that matters most")
	case len(sizes) == 0 || sizes[0].Bytes < p.elements[0].typ.Size():
		return nil, errors.New("there is nothing to tune at a size below one element; use larger sizes")
	}
	return p, job.checkMemory(2 * largest(sizes))
}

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

type tuner struct {
	sweep
	progress    func(done, total int)
	done, total int
	results     []tuning.Result
}

func (t *tuner) run(ctx context.Context) (err error) {
	e := t.plan.elements[0]
	if t.checker, err = newChecker(ctx, t.comm, e); err != nil {
		return err
	}
	t.total = len(t.plan.Memories) * len(t.plan.Sizes) * len(slices.Concat(t.grids()...))
	t.out.table(choiceTable)
	return t.eachMemory(ctx, func(memory Memory) error {
		grids, builtIn := t.grids(), &candidate{algorithm: Auto}
		for _, size := range t.plan.Sizes {
			if err := t.tuneSize(ctx, memory, size, grids, builtIn); err != nil {
				return err
			}
		}
		return nil
	})
}

// grids returns the candidates of each algorithm that runs on this job.
func (t *tuner) grids() (grids [][]*candidate) {
	g := t.comm.Group()
	for _, a := range algorithms.All(algorithms.AllReduce) {
		if builtin.Check(a, g, algorithms.Kind{Type: t.checker.typ}) != nil || t.emulates(a.Name()) {
			continue
		}
		var grid []*candidate
		for _, setting := range a.Grid(g) {
			grid = append(grid, &candidate{algorithm: a.Name(), tuning: setting})
		}
		grids = append(grids, grid)
	}
	return grids
}

func (t *tuner) tuneSize(ctx context.Context, memory Memory, size Size, grids [][]*candidate, builtIn *candidate) error {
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
			Bytes: size.Bytes, Symmetric: memory == Symmetric, Algorithm: best.algorithm, Tuning: best.tuning, Microseconds: best.time,
		})
		if winner == nil || best.time < winner.time {
			winner = best
		}
	}
	if winner == nil {
		return fmt.Errorf("no algorithm runs %s on this job; goccl check says why", FormatBytes(size.Bytes))
	}
	for _, c := range slices.Concat(grids...) {
		c.dropped = c.dropped || c.time > max(hopeless*winner.time, sampleMicroseconds)
	}
	// Twice, like the finalists: the first time says how many calls a sample needs.
	for _, samples := range []int{1, t.plan.Samples} {
		if err := t.time(ctx, size, builtIn, samples); err != nil {
			return err
		}
	}
	t.out.choice(Choice{memory, size.Bytes, winner.algorithm, winner.tuning, winner.time, builtIn.time}, 100*t.done/t.total)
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
		t.done++
		t.progress(t.done, t.total)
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

// time checks a candidate and measures it, out of place.
func (t *tuner) time(ctx context.Context, size Size, c *candidate, samples int) error {
	k := call{layout: t.lay(size), collective: algorithms.AllReduce, op: goccl.Sum}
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
	result, err := t.runPoint(ctx, &k, &Row{Iters: calls})
	if err != nil {
		return err
	}
	if *result.Wrong > 0 {
		return fmt.Errorf("%s (%v) got %d elements of %s wrong; please report this as a bug", c.algorithm, c.tuning, *result.Wrong, FormatBytes(size.Bytes))
	}
	c.time, c.bytes = result.Microseconds, size.Bytes
	return nil
}
