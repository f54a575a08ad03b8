package goccl

import (
	"context"
	"errors"
	"fmt"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice"
	"github.com/goccl/goccl/internal/choice/builtin"
)

type planKey struct {
	collective algorithms.Collective
	kind       algorithms.Kind
	algorithm  string
}

// plan is a prepared algorithm.
type plan struct {
	algorithms.Plan
	label    string // for errors
	nameHash uint64
	builtIn  bool
	used     tally
}

func (k planKey) String() string {
	return fmt.Sprintf("prepare %s for %v of %v with %v", k.algorithm, k.collective, k.kind.Type, k.kind.Op)
}

// Prepare builds the kernels and takes the scratch that all-reducing T with op needs: those of the
// algorithm that an option names, or else of every one that the automatic choice may pick. Every
// rank calls it. After it, such calls never wait for a peer on the host. Unlike a first call on a
// GPU, which starts on a slower general kernel, it waits for the compiler.
//
// [For] names another collective. One that does not reduce ignores op, and one with no buffers, such
// as Barrier, ignores T too. For a pairwise one, only the ranks in [WithPeers] take part.
// With [WithScale] or [WithDeviceScale] it prepares premultiplied sums too, for any scalar.
func Prepare[T Element](c *Comm, op Op, opts ...Option) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.mu.Unlock()
	var o Option
	o.merge(opts)
	d, err := c.definition(o.collective)
	if err != nil {
		return err
	}
	key := planKey{o.collective, d.Kind(TypeOf[T](), op), o.algorithm}
	if err := o.scale.check(key.collective, key.kind); err != nil {
		return c.errorf("%w", err)
	}
	switch {
	case d.Pairwise:
		return c.connect(key, o.peers)
	case o.peers != nil:
		return c.errorf("every rank takes part in %s; leave WithPeers out", d.Name)
	}
	if err := c.prepareAll(key.collective, key.kind, key.algorithm); err != nil || !o.scale.given {
		return err
	}
	return c.prepareScaler(key.collective, c.group.SetUp)
}

// prepareAll prepares the named algorithm or, if none is named, every one that may be chosen.
func (c *Comm) prepareAll(collective algorithms.Collective, kind algorithms.Kind, algorithm string) error {
	key := choice.Key{Collective: collective, Kind: kind, Algorithm: algorithm}
	for _, name := range c.chooser.Candidates(key) { // so that they are built side by side
		if a, err := algorithms.Lookup(collective, name); err == nil && kind.Op <= Avg && builtin.Check(a, c.group, kind) == nil {
			c.kernels.Begin(a, kind)
		}
	}
	for names := c.chooser.Candidates(key); len(names) > 0; {
		_, err := c.prepare(planKey{collective, kind, names[0]}, c.group.SetUp, true)
		switch {
		case err == nil:
			names = names[1:]
		case c.chooser.PrepareFailed(key, names[0], err):
			names = c.chooser.Candidates(key)
		default:
			return err
		}
	}
	c.kernels.Await() // for plans that earlier calls made
	return c.group.Err()
}

// setUpFunc is the group's SetUp, or its SetUpFor with a call filled in.
type setUpFunc func(ctx context.Context, what string, do func(context.Context) error) error

// prepare returns a key's plan, making it if need be. Unless patient, a new plan starts on the
// general kernels rather than wait for the compiler.
func (c *Comm) prepare(key planKey, setUp setUpFunc, patient bool) (*plan, error) {
	if p := c.plans[key]; p != nil {
		return p, nil
	}
	algorithm, err := c.lookUp(key)
	if err != nil {
		return nil, err
	}
	p := &plan{label: key.algorithm, nameHash: hashNames(key.collective, key.algorithm), builtIn: builtin.Has(algorithm)}
	err = setUp(context.Background(), key.String(), func(ctx context.Context) (err error) {
		if p.Plan, err = c.kernels.Prepare(ctx, algorithm, key.kind, patient); err == nil && p.Plan == nil {
			err = errors.New("the algorithm's Prepare returned no plan")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.plans[key] = p
	return p, nil
}

// lookUp returns the key's algorithm, if it can run such calls on this job.
func (c *Comm) lookUp(key planKey) (algorithms.Algorithm, error) {
	if key.kind.Op > Avg {
		return nil, c.errorf("unknown op %d; use Sum, Prod, Min, Max or Avg", key.kind.Op)
	}
	algorithm, err := algorithms.Lookup(key.collective, key.algorithm)
	if err == nil {
		err = builtin.Check(algorithm, c.group, key.kind)
	}
	if err != nil {
		return nil, c.errorf("%w", err)
	}
	return algorithm, nil
}

// prepareFor gives a choice its plan, for c.call, which is about to be queued.
func (c *Comm) prepareFor(picked *choice.Choice[plan]) (err error) {
	if err := choice.CheckTuning(picked.Tuning); err != nil {
		return c.errorf("the selector's rule for %s: %w", picked.Algorithm, err)
	}
	picked.Plan, err = c.prepare(planKey{c.call.Collective, c.call.Kind, picked.Algorithm}, c.setUpFor(picked.Algorithm), false)
	return err
}

// setUpFor makes set-ups on behalf of c.call, which this algorithm is about to run.
func (c *Comm) setUpFor(algorithm string) setUpFunc {
	return func(ctx context.Context, what string, do func(context.Context) error) error {
		call := &c.call
		signChoice(call, hashNames(call.Collective, algorithm))
		return c.group.SetUpFor(ctx, call.Stream, call.Signature, what, do)
	}
}

// preparePairwise returns a key's plan, which this rank makes alone if need be.
func (c *Comm) preparePairwise(key planKey) (*plan, error) {
	if p := c.plans[key]; p != nil {
		return p, nil
	}
	algorithm, err := c.lookUp(key)
	if err != nil {
		return nil, err
	}
	p := &plan{label: key.collective.String()}
	if p.Plan, err = algorithm.Prepare(builtin.Context(context.Background(), algorithm), c.group, key.kind); err != nil {
		return nil, c.planError(p, err)
	}
	if _, ok := p.Plan.(algorithms.PairwisePlan); !ok {
		return nil, c.errorf("the algorithm of %v returned a plan of type %T; return an algorithms.PairwisePlan", key.collective, p.Plan)
	}
	c.plans[key] = p
	return p, nil
}

// connect prepares a pairwise collective for calls with peers, which may be nil.
func (c *Comm) connect(key planKey, peers *[]int) error {
	p, err := c.preparePairwise(key)
	if err != nil || peers == nil {
		return err
	}
	if err := p.Plan.(algorithms.PairwisePlan).Connect(context.Background(), *peers); err != nil {
		return c.planError(p, err)
	}
	return nil
}
