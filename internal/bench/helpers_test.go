package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/oneshot"
	"github.com/goccl/goccl/channel"
)

func TestMain(m *testing.M) {
	ok(os.Setenv("GOCCL_TUNING_FILE", "off"))
	ok(algorithms.Register(rigged{oneshot.New()}))
	m.Run()
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func hostJob(ranks int) Job {
	return Job{goccl.Config{Size: ranks, Device: "host", Timeout: time.Minute}, ranks}
}

func onOneRank(t *testing.T, do func(context.Context, *goccl.Comm)) {
	ok(hostJob(1).Run(t.Context(), func(c *goccl.Comm) error { do(t.Context(), c); return nil }))
}

// rigged is oneshot with a test's hook around each launch. Without a hook it refuses.
type rigged struct{ algorithms.Algorithm }

type hook func(call *algorithms.Call, launch func(*algorithms.Call) error) error

var rigging atomic.Pointer[hook]

func rig(t *testing.T, h hook) {
	rigging.Store(&h)
	t.Cleanup(func() { rigging.Store(nil) })
}

func (rigged) Name() string { return "rigged" }

func (rigged) Grid(*channel.Group) []algorithms.Tuning {
	return []algorithms.Tuning{{}, {Depth: 1}, {Depth: 2}, {Depth: 3}, {Depth: 4}}
}

func (rigged) Check(*channel.Group, algorithms.Kind) error {
	if rigging.Load() == nil {
		return fmt.Errorf("%w: not rigged", errors.ErrUnsupported)
	}
	return nil
}

func (r rigged) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	plan, err := r.Algorithm.Prepare(ctx, g, kind)
	return riggedPlan{plan}, err
}

type riggedPlan struct{ algorithms.Plan }

func (p riggedPlan) Launch(call *algorithms.Call) error {
	return (*rigging.Load())(call, p.Plan.Launch)
}

// dropLast leaves the last element out.
func dropLast(call *algorithms.Call, launch func(*algorithms.Call) error) error {
	call.Count--
	return launch(call)
}
