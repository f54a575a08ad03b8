package api

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/internal/testing/ranktest"
	"github.com/goccl/goccl/jit"
)

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// Rank 1 takes each step only once rank 0 has complained of it twice.
func TestALatePeerIsNamedAndWaitedFor(t *testing.T) {
	t.Setenv("GOCCL_WARN_AFTER", "0.1")
	log := make(lines, 1000)
	ranktest.Job{Size: 3, RanksPerNode: 2}.Configs(t, hostAndGPU, func(t *testing.T, cfg goccl.Config) {
		if cfg.Logger = slog.New(slog.DiscardHandler); cfg.Rank == 0 {
			cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
		}
		beLate := func(in string) {
			for heard := 0; cfg.Rank == 1 && heard < 2; {
				select {
				case line := <-log:
					if strings.Contains(line, `"still waiting for rank 1"`) && strings.Contains(line, in) {
						heard++
					}
				case <-time.After(30 * time.Second):
					t.Errorf("rank 0 does not say that it waits in %s", in)
					return
				}
			}
		}
		beLate("joining")
		c, err := goccl.Init(t.Context(), cfg)
		succeeds(t, err)
		defer c.Close()
		beLate("first call")
		x := alloc[float32](t, c, 100)
		succeeds(t, sumOnce(c, x))
		beLate("AllReduce(100")
		succeeds(t, sumOnce(c, x))
		for _, in := range []string{"a first send or receive", "a kernel"} {
			beLate(in)
			switch cfg.Rank {
			case 0:
				succeeds(t, goccl.Recv(c, x, 1))
			case 1:
				succeeds(t, goccl.Send(c, x, 0))
			}
			succeeds(t, c.Sync(t.Context()))
		}
		succeeds(t, c.Group().Session().Barrier(t.Context()))
	})
}

func TestABadWarningTimeIsRefused(t *testing.T) {
	for _, value := range []string{"soon", "-1"} {
		t.Setenv("GOCCL_WARN_AFTER", value)
		says(t, errorOf(goccl.Init(t.Context(), hostConfig(1))), "GOCCL_WARN_AFTER")
	}
}

// Rank 0 replays a graph that rank 1 never does, and rank 1 aborts.
func TestAHoldKeepsAFailedReplayOnItsStream(t *testing.T) {
	ranktest.Job{Size: 2}.Run(t, hostAndGPU, jit.Source{}, func(r *ranktest.Rank) {
		x, hold := alloc[float32](t, r.Comm, 100), r.Hold()
		r.OK(sumOnce(r.Comm, x))
		graph, err := r.Stream().Capture(func() error { return goccl.AllReduce(r.Comm, x, x, goccl.Sum) })
		r.OK(err)
		if r.Rank() == 0 {
			r.OK(r.Stream().Replay(graph))
		}
		if hold.Caught() {
			r.Fatalf("a kernel is said to have failed")
		}
		if err := r.Session().Barrier(r.Ctx); r.Rank() == 1 {
			r.Abort(err)
			return // Close must end the hold by itself
		}
		for end := time.Now().Add(30 * time.Second); !hold.Caught(); time.Sleep(time.Millisecond) {
			if time.Now().After(end) {
				r.Fatalf("no kernel has failed")
			}
		}
		time.Sleep(100 * time.Millisecond)
		if idle, err := r.Stream().Idle(); idle || err != nil {
			r.Fatalf("the failed replay has ended (%v)", err)
		}
		hold.Release()
		r.Refused(r.Sync(r.Ctx), "aborted")
	})
}
