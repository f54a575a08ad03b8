package test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// need says which kernels a job will use.
type need struct {
	job
	collective algorithms.Collective
	kinds      func(algorithms.Algorithm) []algorithms.Kind
}

// sources asks a job of the same shape on the host which algorithms and node sizes there are.
func (n need) sources(t *testing.T, target device.Target) []jit.Source {
	byRank := make([][]jit.Source, n.Ranks)
	n.Device = host
	err := goccl.Run(t.Context(), n.config(), func(c *goccl.Comm) error {
		g := c.Group()
		for _, a := range algorithms.All(n.collective) {
			for _, kind := range n.kinds(a) {
				if a.Check(g, kind) == nil {
					byRank[c.Rank()] = append(byRank[c.Rank()], a.(algorithms.Sourcer).Source(kind, target, g.NodeRanks()))
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(byRank...)
}

// compileForGPU builds on all cores what jobs on a GPU will need.
func compileForGPU(t *testing.T, needs ...need) {
	if needs[0].Device != gpu {
		return
	}
	target, start := needGPU(t).Target, time.Now()
	var builds errgroup.Group
	builds.SetLimit(runtime.GOMAXPROCS(0))
	seen := map[string]bool{} // a second build of one source would hold a core idle
	for _, n := range needs {
		for _, source := range n.sources(t, target) {
			if key := fmt.Sprint(source.Text, source.Defines); !seen[key] {
				seen[key] = true
				builds.Go(func() error { _, err := jit.Build(t.Context(), target, source); return err })
			}
		}
	}
	if err := builds.Wait(); err != nil {
		t.Fatal(err)
	}
	t.Logf("%d sources were ready in %v", len(seen), time.Since(start).Round(time.Millisecond))
}
