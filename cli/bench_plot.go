package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/goccl/goccl/internal/bench"
	"github.com/goccl/goccl/internal/bench/chart"
)

func addPlotFlags(cmd *cobra.Command, plot *string, from *[]string) {
	cmd.Flags().StringVar(plot, "plot", "", "draw latency and bandwidth against size in `FILE`: .svg, .png or .pdf")
	cmd.Flags().StringSliceVar(from, "from", nil, "measure nothing, and plot this `list` of files from --json")
}

// plotSaved draws the reports in these files.
func plotSaved(plot string, from []string) error {
	if plot == "" {
		return errors.New("--from has nowhere to draw; add --plot FILE")
	}
	reports := make([]*bench.Report, len(from))
	for i, path := range from {
		var err error
		if reports[i], err = bench.Load(path); err != nil {
			return err
		}
	}
	return chart.Save(plot, reports...)
}
