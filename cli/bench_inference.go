package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/fused"
	"github.com/goccl/goccl/internal/bench"
)

func newRMSNorm() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rmsnorm", Short: "Time the fused all-reduce, residual add and RMSNorm",
		Example: "  goccl bench rmsnorm --hidden 8192 --tokens 1,128",
	}
	m := &bench.Model{Hidden: 8192}
	cmd.Flags().BoolVar(&m.E4M3, "e4m3", false, "also write the output as e4m3, with a scale for each token")
	addModel(cmd, m, fused.RMSNormCollective, 0, bench.RMSNorm)
	return cmd
}

func newExperts() *cobra.Command {
	cmd := &cobra.Command{
		Use: "experts", Short: "Time dispatch and combine for a mixture of experts",
		Long: `Time dispatch and combine for a mixture of experts. Each token chooses its experts at random.
The table's size is that of an inbox, which has room for every token of every rank.`,
		Example: "  goccl bench experts --hidden 7168 --experts 256 --topk 8 --tokens 1,128",
	}
	m := &bench.Model{Hidden: 7168}
	cmd.Flags().IntVar(&m.Experts, "experts", 256, "experts on all ranks together")
	cmd.Flags().IntVar(&m.TopK, "topk", 8, "experts that each token chooses")
	cmd.Flags().BoolVar(&m.E4M3, "e4m3", false, "dispatch e4m3, with a scale for each 128 elements")
	addModel(cmd, m, experts.DispatchCollective, 2, bench.Experts)
	return cmd
}

// addModel completes a benchmark of inference. register is the default of -R.
func addModel(cmd *cobra.Command, m *bench.Model, id algorithms.Collective, register int,
	run func(context.Context, bench.Job, bench.Options, bench.Model, *bench.Recorder) error,
) {
	f := &collectiveFlags{options: bench.Options{Ops: []string{"sum"}, Method: bench.Method{Iters: 20, Warmup: 1, Samples: 3}}}
	flags, o, names := cmd.Flags(), &f.options, (&bench.Collective{ID: id}).AlgorithmNames()
	flags.IntVar(&m.Hidden, "hidden", m.Hidden, "elements in a token")
	tokens := flags.StringSlice("tokens", []string{"1", "16", "128"}, "a `list` of the numbers of tokens on a rank; TOKENS:N times N calls")
	addMethod(cmd, &o.Method)
	flags.IntVarP(&f.replays, "cudagraph", "G", 0, "capture the calls in a graph, and take the median of this many replays")
	flags.IntVarP(&o.Checks, "check", "c", 1, "checked calls for each result")
	flags.StringSliceVarP(&o.Types, "datatype", "d", []string{"bfloat16"}, "a `list` of bfloat16 and half")
	flags.IntSliceVarP(&f.registers, "local_register", "R", []int{register}, "a `list` of 0 (ordinary memory) and 2 (symmetric buffers)")
	flags.StringSliceVar(&o.Algorithms, "algo", []string{bench.Auto}, "a `list` of "+strings.Join(names, ", ")+"; or all")
	flags.IntVar(&o.Tuning.Blocks, "blocks", 0, "blocks in a launch (default: the algorithm's choice)")
	flags.IntVar(&o.Tuning.Depth, "depth", 0, "tokens in a block's round, when they are staged")
	if id != fused.RMSNormCollective {
		flags.IntVar(&o.Tuning.Threads, "threads", 0, "threads in a block")
	}
	f.benchFlags.addTo(cmd, 4)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, text := range *tokens {
			n, err := bench.ParseSize(text)
			if err != nil {
				return fmt.Errorf("--tokens has %q; use a number, as in 128, or 4096:10 for ten calls", text)
			}
			m.Tokens = append(m.Tokens, n)
		}
		if err := f.settleMethod(); err != nil {
			return err
		}
		return f.measure(cmd, func(ctx context.Context, job bench.Job, out *bench.Recorder) error {
			return run(ctx, job, *o, *m, out)
		})
	}
}
