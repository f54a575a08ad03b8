// Package member runs this process's part of a job, for goccl's own programs.
package member

import (
	"cmp"
	"context"
	"sync"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/bootstrap"
)

// Run joins the job as one rank, calls do, and waits for what it queued. An error, or the end of
// ctx, aborts the job.
func Run(ctx context.Context, cfg goccl.Config, do func(*goccl.Comm) error) error {
	c, err := goccl.Init(ctx, cfg)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx)) })()
	if err = do(c); err == nil {
		err = c.Sync(ctx)
	} else {
		c.Abort(err)
	}
	return cmp.Or(err, c.Close())
}

// Each calls do at once for n ranks from cfg.Rank on, with what each needs to join. If they are the
// whole job, they meet on loopback.
func Each(cfg goccl.Config, n int, do func(goccl.Config) error) (err error) {
	if n == cfg.Size {
		if cfg.ID, err = bootstrap.NewLoopbackID(); err != nil {
			return err
		}
		cfg.Rank, cfg.Addr = 0, ""
	}
	errs := make([]error, n)
	var ranks sync.WaitGroup
	for i := range n {
		cfg := cfg
		cfg.Rank += i
		ranks.Go(func() { errs[i] = do(cfg) })
	}
	ranks.Wait()
	return cmp.Or(errs...)
}
