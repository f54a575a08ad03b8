package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/choice/tuning"
)

var smallTune = TuneOptions{
	Collectives: []string{"allreduce"}, Sizes: []Size{{Bytes: 4096}, {Bytes: 64}}, Method: Method{Iters: 2, Samples: 1, Graph: true},
}

func TestTuneKeepsEachAlgorithmsBest(t *testing.T) {
	rig(t, func(call *algorithms.Call, launch func(*algorithms.Call) error) error {
		if call.Tuning.Depth != 3 {
			return errors.ErrUnsupported
		}
		return launch(call)
	})
	o, done, total := smallTune, 0, -1
	o.Progress = func(d, t int) { done, total = d, t }
	out := NewRecorder(io.Discard)
	table := must(Tune(t.Context(), hostJob(2), o, out))
	choices := out.Report().Choices
	if table.Ranks != 2 || len(choices) != 4 || done != total {
		t.Fatalf("got %+v and %+v after %d of %d steps", table.Key, choices, done, total)
	}
	first := table.Results[slices.IndexFunc(table.Results, func(r tuning.Result) bool { return r.Algorithm == "rigged" })]
	if first.Tuning.Depth != 3 || first.Bytes != 64 || !first.Symmetric {
		t.Errorf("got %+v, want the one tuning that runs", first)
	}
	for _, c := range choices {
		for _, r := range table.Results {
			if r.Bytes == c.Bytes && r.Symmetric == (c.Memory == Symmetric) && r.Microseconds < c.Microseconds {
				t.Errorf("%+v won, but %+v is faster", c, r)
			}
		}
	}
}

func TestTuneCoversEveryCollectiveUnlessTold(t *testing.T) {
	o := TuneOptions{Sizes: []Size{{Bytes: 4000}}, Method: Method{Iters: 1, Samples: 1}}
	out := NewRecorder(io.Discard)
	table, got := must(Tune(t.Context(), hostJob(3), o, out)), map[string]string{}
	for _, c := range out.Report().Choices {
		got[c.Collective] += fmt.Sprint(c.Bytes, " ", c.Memory, ";")
		if !slices.Contains(table.Results, tuning.Result{
			Collective: c.Collective, Bytes: c.Bytes, Symmetric: c.Memory == Symmetric, Algorithm: c.Algorithm, Tuning: c.Tuning, Microseconds: c.Microseconds,
		}) {
			t.Errorf("the table lacks %+v", c)
		}
	}
	// The standard collectives' sizes are those that the benchmark shows.
	if !maps.Equal(got, map[string]string{
		"allreduce": "4000 symmetric;4000 ordinary;", "rowsum": "1984 symmetric;1984 ordinary;", "broadcast": "4000 both;", "reduce": "4000 both;",
		"allgather": "3840 both;", "reducescatter": "3840 both;", "alltoall": "3840 both;",
	}) {
		t.Errorf("got %v", got)
	}
}

// spy is broadcast's oneshot, and notes the kinds of memory that it is given.
type spy struct{ algorithms.Algorithm }

var spied sync.Map // whether dst is symmetric

func init() {
	ok(algorithms.Register(spy{must(algorithms.Lookup(algorithms.Broadcast, "oneshot"))}))
}

func (spy) Name() string { return "spy" }

func (s spy) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	plan, err := s.Algorithm.Prepare(ctx, g, kind)
	return spyPlan{plan}, err
}

type spyPlan struct{ algorithms.Plan }

func (p spyPlan) Launch(call *algorithms.Call) error {
	spied.Store(call.Dst.Symmetric != nil, true)
	return p.Plan.Launch(call)
}

func TestAResultForBothKindsOfMemoryIsTimedOnBoth(t *testing.T) {
	spied.Clear()
	o := smallTune
	o.Collectives = []string{"broadcast"}
	must(Tune(t.Context(), hostJob(3), o, NewRecorder(io.Discard)))
	for _, symmetric := range []bool{false, true} {
		if _, seen := spied.Load(symmetric); !seen {
			t.Errorf("no call's memory had symmetric %v", symmetric)
		}
	}
}

func TestTuneStopsAtAWrongResult(t *testing.T) {
	rig(t, func(call *algorithms.Call, launch func(*algorithms.Call) error) error {
		if call.Tuning.Depth == 4 {
			return dropLast(call, launch)
		}
		return launch(call)
	})
	if _, err := Tune(t.Context(), hostJob(2), smallTune, NewRecorder(io.Discard)); err == nil || !strings.Contains(err.Error(), "rigged (depth=4) got") {
		t.Errorf("got %v", err)
	}
}
