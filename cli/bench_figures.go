package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/goccl/goccl/internal/bench"
)

// figureBenchmark is a benchmark of something other than a collective, with its defaults.
type figureBenchmark struct {
	use, short, long, example string

	ranks  int
	sizes  []string // nil: it takes none
	method bench.Method
	run    func(context.Context, bench.Job, []bench.Size, bench.Method, *bench.Recorder) error
}

var figureBenchmarks = []figureBenchmark{{
	use: "copy", short: "Measure the device's copy rate",
	long: `Measure the device's copy rate, counting bytes read and bytes written. An all-reduce
of S bytes among R ranks on that device takes at least 2*R*S / rate.`,
	example: "  goccl bench copy --sizes 1G",
	ranks:   1, sizes: []string{"256M"}, method: bench.Method{Iters: 10, Warmup: 1, Samples: 5},
	run: bench.Copy,
}, {
	use: "overhead", short: "Measure the CPU's cost of an eager call, beside a bare kernel launch",
	example: "  goccl launch -n 2 --mps -- goccl bench overhead",
	ranks:   2, method: bench.Method{Iters: 100, Warmup: 1, Samples: 51},
	run: func(ctx context.Context, job bench.Job, _ []bench.Size, m bench.Method, out *bench.Recorder) error {
		return bench.Overhead(ctx, job, m, out)
	},
}, {
	use: "pingpong", short: "Measure round trips over each kind of channel, and through the proxy",
	example: `  goccl bench pingpong
  goccl launch -n 2 --mps -- goccl bench pingpong --sizes 0,1K
  goccl bench pingpong --ranks-per-node 1 --net tcp`,
	ranks: 2, sizes: []string{"0", "8", "1K", "32K", "1M:50"}, method: bench.Method{Iters: 1000, Samples: 5},
	run: bench.PingPong,
}, {
	use: "put", short: "Measure each kind of channel's bandwidth, the proxy's trigger rate and its idle cost",
	example: `  goccl bench put
  goccl launch -n 2 --mps -- goccl bench put --sizes 256M:10`,
	ranks: 2, sizes: []string{"1K", "32K", "1M:100", "64M:4"}, method: bench.Method{Iters: 1000, Samples: 5},
	run: bench.Put,
}}

func (b figureBenchmark) command() *cobra.Command {
	var (
		f     benchFlags
		sweep sizeFlags
	)
	cmd := &cobra.Command{
		Use: b.use, Short: b.short, Long: b.long, Example: b.example,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var sizes []bench.Size
			if b.sizes != nil {
				if sizes, err = sweep.sizes(cmd); err != nil {
					return err
				}
			}
			return f.measure(cmd, func(ctx context.Context, job bench.Job, out *bench.Recorder) error {
				return b.run(ctx, job, sizes, b.method, out)
			})
		},
	}
	if b.sizes != nil {
		sweep.addTo(cmd, b.sizes...)
	}
	addMethod(cmd, &b.method)
	f.addTo(cmd, b.ranks)
	return cmd
}
