package oracle

import (
	"fmt"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/check"
	"github.com/goccl/goccl/check/checktest"
	"github.com/goccl/goccl/internal/testing/testenv"
)

// Below the long level each job takes some of the promises, with one type.
func TestPromises(t *testing.T) {
	type job struct {
		goccl.Config
		promises []check.Promise
	}
	jobs := []job{
		{goccl.Config{Size: 3, Device: "host:check"}, []check.Promise{check.AnyData, check.SameBits, check.DoneMeansDone}},
		{goccl.Config{Size: 2, Device: "host"}, []check.Promise{check.AnyShape, check.BoundedMemory, check.NoSilentMismatch}},
		{goccl.Config{Size: 3, RanksPerNode: 2, Device: "host"}, []check.Promise{check.AnyData, check.GraphSafe}},
	}
	long := testenv.LevelOf(t) >= testenv.Long
	if long {
		jobs = append(jobs, job{Config: goccl.Config{Size: 1, Device: "host"}}, job{Config: goccl.Config{Size: 5, RanksPerNode: 2, Device: "host:check"}})
	}
	opts := check.Options{Algorithms: []string{check.Auto}}
	for id, r := range References {
		if !long {
			r.Kinds = r.Kinds[:1]
		}
		if err := Register(id.Definition().Command); err != nil {
			t.Fatal(err)
		}
	}
	for _, id := range algorithms.Collectives() { // in the same order on every run
		if References[id] != nil {
			opts.Collectives = append(opts.Collectives, id)
		}
	}
	for _, j := range jobs {
		t.Run(fmt.Sprintf("%d ranks in %ds on %s", j.Size, j.RanksPerNode, j.Device), func(t *testing.T) {
			if opts.Promises = j.promises; long {
				opts.Promises, opts.Algorithms = nil, nil
			}
			j.Net, j.TuningFile = "tcp", "off"
			checktest.Run(t, j.Config, opts)
		})
	}
}
