// Package ranks lets an example start its own processes, so that go run is enough.
package ranks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/bootstrap"
	"github.com/goccl/goccl/internal/launch"
)

// Main runs one rank if a launcher started this process, and otherwise starts n copies of the
// process. It exits with a message if that fails.
func Main(n int, rank func(context.Context, *goccl.Comm) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	cfg, err := goccl.ConfigFromEnv()
	if errors.Is(err, bootstrap.ErrNoLauncher) {
		err = start(ctx, n)
	} else if err == nil {
		err = join(ctx, cfg, rank)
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

func join(ctx context.Context, cfg goccl.Config, rank func(context.Context, *goccl.Comm) error) error {
	c, err := goccl.Init(ctx, cfg)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx)) })()
	if err = rank(ctx, c); err == nil {
		err = c.Sync(ctx)
	} else {
		c.Abort(err)
	}
	return cmp.Or(err, c.Close())
}
