package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/goccl/goccl/internal/bench"
)

func newCopy() *cobra.Command {
	var (
		f     benchFlags
		sweep sizeFlags
	)
	m := bench.Method{Iters: 10, Warmup: 1, Samples: 5}
	cmd := &cobra.Command{
		Use:   "copy",
		Short: "Measure the device's copy rate",
		Long: `Measure the device's copy rate, counting bytes read and bytes written. An all-reduce
of S bytes among R ranks on that device takes at least 2*R*S / rate.`,
		Example: "  goccl bench copy --sizes 1G",
		RunE: func(cmd *cobra.Command, _ []string) error {
			sizes, err := sweep.sizes(cmd)
			if err != nil {
				return err
			}
			return f.measure(cmd, func(ctx context.Context, job bench.Job, out *bench.Recorder) error {
				return bench.Copy(ctx, job, sizes, m, out)
			})
		},
	}
	sweep.addTo(cmd, "256M")
	addMethod(cmd, &m)
	f.addTo(cmd, 1)
	return cmd
}

func newOverhead() *cobra.Command {
	var f benchFlags
	m := bench.Method{Iters: 100, Warmup: 1, Samples: 51}
	cmd := &cobra.Command{
		Use:     "overhead",
		Short:   "Measure the CPU's cost of an eager call, beside a bare kernel launch",
		Example: "  goccl launch -n 2 --mps -- goccl bench overhead",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.measure(cmd, func(ctx context.Context, job bench.Job, out *bench.Recorder) error {
				return bench.Overhead(ctx, job, m, out)
			})
		},
	}
	addMethod(cmd, &m)
	f.addTo(cmd, 2)
	return cmd
}
