package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// TuneOptions says what to tune for.
type TuneOptions struct {
	Collectives []string // none: all that can be tuned
	Sizes       []Size
	Type        string // empty: each collective's usual one
	Method             // Iters is the most calls in a sample; Samples are the finalists'
	// Progress is told, on rank 0, what part of the search is done.
	Progress func(done, total int)
}

// Tune searches every algorithm's grid for each collective and size, on both kinds of memory, and
// checks every result. The ranks decide from the same gathered times, so they agree. The table is
// nil in a process that does not have rank 0.
func Tune(ctx context.Context, job Job, o TuneOptions, out *Recorder) (table *tuning.Table, err error) {
	plans, err := o.plans(job)
	if err != nil {
		return nil, err
	}
	job.Config.TuningFile, job.Config.Selector = "off", nil // the winners are compared with the defaults
	err = measure(ctx, job, "tune", o.Method, out, func(r *rank) error {
		results, err := o.run(ctx, r, plans)
		if r.comm.Rank() == 0 {
			table = &tuning.Table{Key: tuning.KeyOf(r.comm.Group()), Results: results}
		}
		return err
	})
	return table, err
}

func tunable() []Collective {
	return slices.DeleteFunc(slices.Concat(Collectives, Defined()), func(c Collective) bool { return c.ID.Definition().Pairwise })
}

// TunableNames lists the collectives that can be tuned.
func TunableNames() []string { return namesOf(tunable(), func(c Collective) string { return c.Name }) }

// asks reports whether the user has given this name.
func (o TuneOptions) asks(name string) bool {
	return slices.ContainsFunc(o.Collectives, func(given string) bool { return strings.EqualFold(given, name) })
}

// checkTunable says why a name is not that of a collective which can be tuned.
func checkTunable(name string) error {
	all, command := algorithms.Collectives(), strings.ToLower(name)
	i := slices.IndexFunc(all, func(c algorithms.Collective) bool { return c.Definition().Command == command })
	switch {
	case command == "all" || slices.Contains(TunableNames(), command):
		return nil
	case i < 0:
		return fmt.Errorf("unknown collective %q; use %s", name, strings.Join(TunableNames(), ", "))
	case all[i] == algorithms.Barrier:
		return errors.New("barrier has nothing to tune: it has no size, and goccl's algorithms for it have no settings to try; leave it out")
	case all[i].Definition().Pairwise:
		return fmt.Errorf("%s has nothing to tune: it is pairwise, so it has one algorithm, and only WithTuning changes its settings; leave it out", command)
	}
	return fmt.Errorf("%s has no reference to make and check its calls; give it one with check.Register", command)
}

// plans returns a plan for each collective to tune.
func (o TuneOptions) plans(job Job) (plans []*plan, err error) {
	for _, name := range o.Collectives {
		if err := checkTunable(name); err != nil {
			return nil, err
		}
	}
	for _, c := range tunable() {
		if len(o.Collectives) == 0 || o.asks("all") || o.asks(c.Name) {
			p, err := o.plan(job, &c)
			if err != nil {
				return nil, err
			}
			plans = append(plans, p)
		}
	}
	return plans, nil
}

func (o TuneOptions) plan(job Job, c *Collective) (*plan, error) {
	sizes := slices.SortedFunc(slices.Values(o.Sizes), func(a, b Size) int { return cmp.Compare(a.Bytes, b.Bytes) })
	typ, op := c.Usual()
	if typ = cmp.Or(o.Type, typ); c.reference != nil {
		if i := slices.IndexFunc(c.reference.Kinds, func(k algorithms.Kind) bool { return elementFor(k.Type).name == typ }); i >= 0 {
			op = opName(c.reference.Kinds[i].Op)
		}
	}
	p, err := Options{
		Collective: c, Sizes: slices.Compact(sizes), Types: []string{typ}, Ops: []string{op}, Algorithms: []string{Auto}, Checks: 1, Method: o.Method,
	}.plan(job.Config.Size)
	switch {
	case err != nil:
		return nil, err
	case len(p.elements) != 1:
		return nil, errors.New("one table serves all types; tune with the one that matters most")
	case len(sizes) == 0 || sizes[0].Bytes < p.elements[0].typ.Size():
		return nil, errors.New("there is nothing to tune at a size below one element; use larger sizes")
	}
	return p, job.checkMemory(2 * len(passes(c)[0]) * largest(sizes))
}

// passes groups the kinds of memory that get a winner of their own. Where the choice cannot tell
// them apart, a winner on one alone could be far slower on the other than the built-in choice.
func passes(c *Collective) [][]Memory {
	if choice.TellsMemoryApart(c.ID) {
		return [][]Memory{{Symmetric}, {Ordinary}}
	}
	return [][]Memory{{Symmetric, Ordinary}}
}

// run is one rank's part in Tune.
func (o TuneOptions) run(ctx context.Context, r *rank, plans []*plan) (results []tuning.Result, err error) {
	tuners, err := o.tuners(r, plans)
	if err != nil {
		return nil, err
	}
	r.out.table(choiceTable)
	var shared *checker // the standard collectives all have one type
	for _, t := range tuners {
		c := t.plan.Collective
		if shared == nil && c.reference == nil {
			if shared, err = newChecker(ctx, r.comm, t.plan.elements[0]); err != nil {
				return nil, err
			}
		}
		t.checker = shared
		for _, memories := range passes(c) {
			if err := t.pass(ctx, memories); err != nil {
				return nil, err
			}
		}
		if t.results == nil && o.asks(c.Name) {
			// A rank that fails ends the job, so rank 0 must have printed by then.
			return nil, cmp.Or(barrier(ctx, r.comm), fmt.Errorf("every size of %s was skipped; use other sizes, or leave it out", c.Name))
		}
		results = append(results, t.results...)
	}
	return results, nil
}

// tuners leaves out the collectives that cannot be tuned on this job, unless the user has named them.
func (o TuneOptions) tuners(r *rank, plans []*plan) (tuners []*tuner, err error) {
	count := &steps{progress: func(int, int) {}}
	if r.comm.Rank() == 0 && o.Progress != nil {
		count.progress = o.Progress
	}
	for _, p := range plans {
		c, t := p.Collective, &tuner{sweep: sweep{rank: r, plan: p}, steps: count}
		candidates, why := len(slices.Concat(t.grids()...)), ""
		switch {
		case c.reference != nil && !slices.ContainsFunc(c.reference.Kinds, func(k algorithms.Kind) bool { return k.Type == p.elements[0].typ }):
			why = fmt.Sprintf("its reference has no %s; leave -d out", p.elements[0].name)
		case candidates == 0:
			why = "none of its algorithms runs on this job; goccl check says why"
		default:
			tuners, count.total = append(tuners, t), count.total+len(passes(c))*len(p.Sizes)*candidates
			continue
		}
		if o.asks(c.Name) {
			return nil, fmt.Errorf("%s cannot be tuned: %s", c.Name, why)
		}
		r.out.skip(c.Name + ": " + why)
	}
	return tuners, nil
}
