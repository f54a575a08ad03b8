package test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/check"
	"github.com/goccl/goccl/check/checktest"
)

type suiteArg struct {
	Full       bool
	Collective algorithms.Collective
	Promises   []check.Promise
}

// suite has rank 0 print each failure as it comes, so that a later hang cannot hide it.
var suite = newRole("suite", func(ctx context.Context, cfg goccl.Config, arg suiteArg) error {
	opts := check.Options{Full: arg.Full, Collectives: []algorithms.Collective{arg.Collective}, Promises: arg.Promises}
	if cfg.Rank == 0 {
		opts.Progress = func(r check.Result) {
			if r.Outcome == check.Failed || r.Elapsed > time.Second && cfg.Device == gpu {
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

// suiteRun is one job of the suite, and its part of the work.
type suiteRun struct {
	name string
	job
	processes bool
	suiteArg
}

// newRun returns a run for one collective. At the default level it gets every nth promise, so that
// n turns in a row cover them all; in CI, all-reduce gets every one. The PTX has a test of its own.
func newRun(t *testing.T, name string, j job, collective algorithms.Collective, turn, n int) suiteRun {
	r := suiteRun{name: name, job: j, processes: turn%2 == 1}
	r.Full, r.Collective = level(t) == 2, collective
	for i, p := range []check.Promise{check.AnyShape, check.NoEndlessWait, check.DoneMeansDone, check.AnyData, check.NoSilentMismatch,
		check.GraphSafe, check.SameBits, check.RightOnOneGPU, check.BoundedMemory} {
		if level(t) > 0 || i%n == turn%n || os.Getenv("CI") != "" && collective == algorithms.AllReduce {
			r.Promises = append(r.Promises, p)
		}
	}
	if j.Device == gpu {
		r.Timeout = 10 * time.Second
	}
	r.Limit = time.Duration(level(t)*level(t)) * 15 * time.Minute
	return r
}

func runSuites(t *testing.T, runs []suiteRun) {
	var needs []need
	for _, r := range runs {
		needs = append(needs, need{r.job, r.Collective, func(a algorithms.Algorithm) []algorithms.Kind { return check.Kinds(a, r.Full) }})
	}
	for i, r := range runs {
		t.Run(r.name, func(t *testing.T) {
			if i == 0 { // any other that -run picks out builds only its own
				compileForGPU(t, needs...)
			}
			if r.processes {
				suite.asProcesses(t, r.job, r.suiteArg)
			} else {
				suite.asGoroutines(t, r.job, r.suiteArg)
			}
		})
	}
}

// modes names the runs of even and of odd turns.
var modes = []string{"goroutines", "processes"}

// On a GPU, the two runs of a size cover every promise between them.
func testSuite(t *testing.T, dev string) {
	n := map[string]int{host: 5, checking: 9, gpu: 2}[dev]
	var runs []suiteRun
	for i, ranks := range []int{3, 2, 5, 8, 1} {
		for turn, mode := range modes {
			runs = append(runs, newRun(t, fmt.Sprint(ranks, "/", mode), job{Ranks: ranks, Device: dev}, algorithms.AllReduce, 2*i+turn, n))
			if dev == gpu && i%2 == 1 && turn == 1 { // so that both ways see every promise
				a, b := &runs[2*i], &runs[2*i+1]
				a.Promises, b.Promises = b.Promises, a.Promises
			}
		}
	}
	runSuites(t, runs)
}

// shapes are named by nodes × ranks a node. The nodes talk over TCP on loopback.
var shapes = []struct {
	name           string
	ranks, perNode int
}{{"3x2", 6, 2}, {"unequal", 3, 2}, {"1x4", 4, 4}, {"2x1", 2, 1}, {"2x4", 8, 4}, {"4x2", 8, 2}}

func testNodes(t *testing.T, dev string) {
	n := map[string]int{host: 9, checking: 9, gpu: 2}[dev]
	var runs []suiteRun
	for i, shape := range shapes {
		j := job{Ranks: shape.ranks, RanksPerNode: shape.perNode, Device: dev}
		for turn, mode := range modes {
			if dev == host || level(t) > 0 || i == turn {
				runs = append(runs, newRun(t, shape.name+"/"+mode, j, algorithms.AllReduce, 2*i+turn, n))
			}
		}
	}
	runSuites(t, runs)
}

func testCollectives(t *testing.T, dev string) {
	var runs []suiteRun
	for id := algorithms.AllGather; id <= algorithms.Barrier; id++ {
		sizes, n := []int{3}, map[string]int{host: 3, checking: 9, gpu: 1}[dev]
		if dev == gpu && id <= algorithms.ReduceScatter {
			sizes = []int{8}
		}
		if level(t) == 2 {
			sizes = []int{1, 2, 3, 5, 8}
		}
		for _, ranks := range sizes {
			runs = append(runs, newRun(t, fmt.Sprint(id, "/", ranks), job{Ranks: ranks, Device: dev}, id, int(id), n))
		}
		if level(t) > 0 || dev == host {
			runs = append(runs, newRun(t, fmt.Sprint(id, "/unequal"), job{Ranks: 3, RanksPerNode: 2, Device: dev}, id, int(id)+1, 7))
		}
	}
	runSuites(t, runs)
}

// The runs above each see one collective beside AllReduce. Here all share one communicator.
func TestAllCollectivesTogether(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	for _, j := range []job{{Ranks: 3, Device: host}, {Ranks: 4, RanksPerNode: 2, Device: host}} {
		checktest.Run(t, j.config(), check.Options{Algorithms: []string{check.Auto}, Promises: []check.Promise{check.DoneMeansDone, check.BoundedMemory}})
	}
}
