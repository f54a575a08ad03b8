package test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/check"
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

func testSuite(t *testing.T, dev string) {
	// On a GPU, a size's two jobs cover every promise between them.
	n := map[string]int{host: 3, checking: 5, gpu: 2}[dev]
	for i, ranks := range []int{2, 8, 3, 5, 1} {
		j := suiteJob(t, dev, ranks)
		t.Run(strconv.Itoa(ranks), func(t *testing.T) {
			t.Run("goroutines", func(t *testing.T) { suite.asGoroutines(t, j, share(t, i, n)) })
			t.Run("processes", func(t *testing.T) { suite.asProcesses(t, j, share(t, i+1, n)) })
		})
	}
}
