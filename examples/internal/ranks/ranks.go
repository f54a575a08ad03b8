// Package ranks lets an example start its own processes, so that go run is enough.
package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/internal/launch"
	"github.com/goccl/goccl/internal/member"
)

// Main runs one rank if a launcher started this process, and otherwise starts n copies of the
// process. It exits with a message if that fails.
func Main(n int, rank func(context.Context, *goccl.Comm) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	cfg, err := goccl.ConfigFromEnv()
	if errors.Is(err, goccl.ErrNoLauncher) {
		err = start(ctx, n)
	} else if err == nil {
		err = member.Run(ctx, cfg, func(c *goccl.Comm) error { return rank(ctx, c) })
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func start(ctx context.Context, n int) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return launch.Run(ctx, launch.Options{Ranks: n, Command: append([]string{self}, os.Args[1:]...), MPS: wantsMPS(n)})
}
