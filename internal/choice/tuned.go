package choice

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/builtin"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// ShareTuning gives every rank the results in rank 0's tuning file, so that all choose alike. Call it
// inside a set-up.
func (r *rules) ShareTuning(ctx context.Context) error {
	g := r.g
	var mine []byte
	var err error
	if g.Rank() == 0 {
		mine, err = r.readResults()
	}
	if err = g.Agree(ctx, "read the tuning file", err); err != nil {
		return err
	}
	parts, err := g.Session().AllGather(ctx, mine)
	if err != nil || len(parts[0]) == 0 {
		return err
	}
	file, err := tuning.Read(bytes.NewReader(parts[0]))
	if err != nil {
		return err
	}
	if table := file.Find(tuning.KeyOf(g)); table != nil {
		for i := range table.Results {
			r.results = append(r.results, &table.Results[i])
		}
	}
	slices.SortStableFunc(r.results, func(a, b *tuning.Result) int {
		return cmp.Or(cmp.Compare(a.Bytes, b.Bytes), cmp.Compare(a.Microseconds, b.Microseconds))
	})
	return nil
}

// readResults returns a file that holds only this kind of job's table, or nothing. Trouble with a
// file that the user did not name is no reason to stop the job.
func (r *rules) readResults() ([]byte, error) {
	g := r.g
	path := cmp.Or(r.TuningFile, tuning.DefaultPath())
	if path == "" || path == "off" {
		return nil, nil
	}
	file, err := tuning.Load(path)
	if err != nil && cmp.Or(r.TuningFile, os.Getenv("GOCCL_TUNING_FILE")) != "" {
		return nil, err
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			g.Logger().Warn("using the built-in choice of algorithms", "cause", err)
		}
		return nil, nil
	}
	table := file.Find(tuning.KeyOf(g))
	g.Logger().Info("read the tuning file", "path", path, "coversThisJob", table != nil)
	if table == nil {
		return nil, nil
	}
	return json.Marshal(tuning.File{Version: tuning.Version, Tables: []tuning.Table{*table}})
}

// winners returns, for each size in the tuning file, the fastest result that can be used.
func (r *rules) winners(key Key, symmetric bool, defaults []algorithms.Rule) (won []*tuning.Result) {
	if key.Collective != algorithms.AllReduce { // the file has no others
		return nil
	}
	for _, result := range r.results {
		settled := len(won) > 0 && won[len(won)-1].Bytes == result.Bytes
		if settled || result.Symmetric != symmetric || key.Algorithm != "" && key.Algorithm != result.Algorithm {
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
	if r.Deterministic && !slices.ContainsFunc(defaults, func(d algorithms.Rule) bool { return d.Algorithm == a.Name() }) {
		return errors.New("with Deterministic set, its bits may differ from those of the default algorithms")
	}
	return builtin.Check(a, r.g, key.Kind)
}

// passOver warns, on the rank that has the file, once for each algorithm and cause.
func (r *rules) passOver(result *tuning.Result, cause error) {
	if warning := result.Algorithm + cause.Error(); r.g.Rank() == 0 && !r.warned[warning] {
		r.warned[warning] = true
		r.g.Logger().Warn("passing over a result in the tuning file; correct it, or run goccl tune again",
			"algorithm", result.Algorithm, "tuning", result.Tuning.String(), "bytes", result.Bytes, "cause", cause)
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

// overlay returns rules in which each result serves the sizes nearest to its own. The defaults serve
// those over twice as far out as the first and the last.
func overlay(defaults []rule, results []*tuning.Result) []rule {
	if len(results) == 0 {
		return defaults
	}
	list := upTo(defaults, (results[0].Bytes-1)/2)
	for i, r := range results {
		limit := 2 * min(r.Bytes, noLimit/2)
		if i+1 < len(results) {
			limit = int(min(math.Sqrt(float64(r.Bytes)*float64(results[i+1].Bytes)), noLimit/2))
		}
		list = append(list, rule{algorithms.Rule{MaxBytes: limit, Algorithm: r.Algorithm, Tuning: r.Tuning}, r})
	}
	return append(list, defaults...)
}
