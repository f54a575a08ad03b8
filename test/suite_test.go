package test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/check"
	"github.com/goccl/goccl/jit"
)

type suiteArg struct {
	Full     bool
	Promises []check.Promise
}

// suite has rank 0 print each failure as it comes, so that a later hang cannot hide it.
var suite = newRole("suite", func(ctx context.Context, cfg goccl.Config, arg suiteArg) error {
	opts := check.Options{Full: arg.Full, Promises: arg.Promises}
	if cfg.Rank == 0 {
		opts.Progress = func(r check.Result) {
			if r.Outcome == check.Failed || r.Elapsed > 2*time.Second && !arg.Full {
				fmt.Fprintf(os.Stderr, "%d ranks on %s, after %v: %v\n", cfg.Size, cfg.Device, r.Elapsed.Round(time.Millisecond), r)
			}
		}
	}
	report, err := check.Run(ctx, cfg, opts)
	if err == nil && cfg.Rank == 0 && report.Err() != nil {
		err = fmt.Errorf("promises were broken, as printed above:\n%v", report)
	}
	return err
})

// share returns the options for one of many jobs. At the default level it gets every nth promise,
// so that n jobs in a row cover them all. The PTX has a test of its own.
func share(t *testing.T, turn, n int) suiteArg {
	arg := suiteArg{Full: level(t) == 2}
	for p := check.AnyShape; p <= check.RightOnOneGPU; p++ {
		if p != check.RightOnNVLink && (level(t) > 0 || int(p)%n == turn%n) {
			arg.Promises = append(arg.Promises, p)
		}
	}
	return arg
}

func suiteJob(t *testing.T, dev string, ranks int) job {
	j := job{Ranks: ranks, Device: dev}
	if dev == gpu {
		j.Timeout = 10 * time.Second
	}
	if level(t) > 0 {
		j.Limit = time.Duration(level(t)) * 30 * time.Minute
	}
	return j
}

func suiteKinds(t *testing.T) func(algorithms.Algorithm) []algorithms.Kind {
	full := level(t) == 2
	return func(a algorithms.Algorithm) []algorithms.Kind { return check.Kinds(a, full) }
}

// compileForGPU builds on all cores what jobs on a GPU will need, where each node size has kernels
// of its own. A job of the same shape on the host says which algorithms and sizes those are.
func compileForGPU(t *testing.T, jobs []job, kinds func(algorithms.Algorithm) []algorithms.Kind) {
	if jobs[0].Device != gpu {
		return
	}
	target, start := needGPU(t).Target, time.Now()
	var builds errgroup.Group
	builds.SetLimit(runtime.GOMAXPROCS(0))
	for _, j := range jobs {
		j.Device = host
		err := goccl.Run(t.Context(), j.config(), func(c *goccl.Comm) error {
			g := c.Group()
			for collective := range algorithms.Barrier + 1 {
				for _, a := range algorithms.All(collective) {
					for _, kind := range kinds(a) {
						if sourcer, ok := a.(algorithms.Sourcer); ok && g.Topology().Place == 0 && a.Check(g, kind) == nil {
							source := sourcer.Source(kind, target, g.NodeRanks())
							builds.Go(func() error { _, err := jit.Build(t.Context(), target, source); return err })
						}
					}
				}
			}
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	}
	if err := builds.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Logf("compiled in %v", time.Since(start).Round(time.Millisecond))
}

func testSuite(t *testing.T, dev string) {
	// On a GPU, a size's two jobs cover every promise between them.
	n := map[string]int{host: 3, checking: 5, gpu: 2}[dev]
	var jobs []job
	for _, ranks := range []int{2, 8, 3, 5, 1} {
		jobs = append(jobs, suiteJob(t, dev, ranks))
	}
	compileForGPU(t, jobs, suiteKinds(t))
	for i, j := range jobs {
		t.Run(strconv.Itoa(j.Ranks), func(t *testing.T) {
			t.Run("goroutines", func(t *testing.T) { suite.asGoroutines(t, j, share(t, i, n)) })
			t.Run("processes", func(t *testing.T) { suite.asProcesses(t, j, share(t, i+1, n)) })
		})
	}
}
