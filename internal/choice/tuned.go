package choice

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/builtin"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// winners returns, for each size in the tuning file, the fastest result that can be used.
func (r *rules) winners(key Key, symmetric bool, defaults []algorithms.Rule) (won []*tuning.Result) {
	collective := key.Collective.Definition().Command
	for _, result := range r.results {
		settled := len(won) > 0 && won[len(won)-1].Bytes == result.Bytes
		if settled || result.Collective != collective || result.Symmetric != symmetric || key.Algorithm != "" && key.Algorithm != result.Algorithm {
			continue
		}
		if err := r.checkResult(key, result, defaults); err != nil {
			r.passOver(result, err)
		} else {
			won = append(won, result)
		}
	}
	return won
}

func (r *rules) checkResult(key Key, result *tuning.Result, defaults []algorithms.Rule) error {
	a, err := algorithms.Lookup(key.Collective, result.Algorithm)
	if err = cmp.Or(err, CheckTuning(result.Tuning)); err != nil {
		return err
	}
	if result.Tuning.Blocks > r.g.MaxBlocks() {
		return fmt.Errorf("this job may use at most %d blocks", r.g.MaxBlocks())
	}
	if key.Algorithm != "" { // if it refuses, so does the call
		return nil
	}
	if r.Deterministic && !r.keepsBits(key, a, result.Tuning, defaults) {
		return errors.New("with Deterministic set, its bits may differ from those of the default algorithms")
	}
	return builtin.Check(a, r.g, key.Kind)
}

// keepsBits reports whether a, with tuning t, is sure to give the bits that the defaults give.
func (r *rules) keepsBits(key Key, a algorithms.Algorithm, t algorithms.Tuning, defaults []algorithms.Rule) bool {
	switch c := key.Collective; {
	case c == algorithms.AllReduce:
		return slices.ContainsFunc(defaults, func(d algorithms.Rule) bool { return d.Algorithm == a.Name() })
	case c <= algorithms.Barrier: // the built-in algorithms of these all combine in rank order
		return !c.Reduces() || algorithms.TraitsOf(a).RankOrder
	}
	// A defined collective may combine without having an op, and in an order that depends on the tuning.
	for _, d := range defaults {
		if usual, err := algorithms.Lookup(key.Collective, d.Algorithm); err == nil && builtin.Check(usual, r.g, key.Kind) == nil {
			same := usual.Name() == a.Name() && t == d.Tuning
			return same || algorithms.TraitsOf(usual).RankOrder && algorithms.TraitsOf(a).RankOrder
		}
	}
	return false
}

// passOver warns, on the rank that has the file, once for each collective, algorithm and cause.
func (r *rules) passOver(result *tuning.Result, cause error) {
	if warning := result.Collective + result.Algorithm + cause.Error(); r.g.Rank() == 0 && !r.warned[warning] {
		r.warned[warning] = true
		r.g.Logger().Warn("passing over a result in the tuning file; correct it, or run goccl tune again",
			"collective", result.Collective, "algorithm", result.Algorithm, "tuning", result.Tuning.String(), "bytes", result.Bytes, "cause", cause)
	}
}

// TuningBits is how many bits of a call's signature each of a tuning's numbers has.
const TuningBits = 15

// CheckTuning refuses numbers that no algorithm could use.
func CheckTuning(t algorithms.Tuning) error {
	if uint(t.Blocks|t.Threads|t.Depth|t.Width) >= 1<<TuningBits {
		return fmt.Errorf("tuning %v is out of range; use small positive numbers, or 0 for the default", t)
	}
	return nil
}

// sharesOf returns how many times a call's bytes, by which rules go, make a size in the tuning file.
func sharesOf(c algorithms.Collective, ranks int) int {
	if c == algorithms.AllGather || c == algorithms.ReduceScatter || c == algorithms.AllToAll {
		return ranks
	}
	return 1
}

// overlay returns rules in which each result serves the sizes nearest to its own. The defaults serve
// those over twice as far out as the first and the last.
func overlay(defaults []rule, results []*tuning.Result, shares int) []rule {
	if len(results) == 0 {
		return defaults
	}
	list := upTo(defaults, (results[0].Bytes-1)/2/shares)
	for i, r := range results {
		limit := 2 * min(r.Bytes, noLimit/2)
		if i+1 < len(results) {
			limit = int(min(math.Sqrt(float64(r.Bytes)*float64(results[i+1].Bytes)), noLimit/2))
		}
		list = append(list, rule{algorithms.Rule{MaxBytes: limit / shares, Algorithm: r.Algorithm, Tuning: r.Tuning}, r})
	}
	return append(list, defaults...)
}
