package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/oneshot"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/check"
)

// borrowed lends all-reduce's oneshot to a defined collective, so that no kernel need be built for it.
type borrowed struct {
	algorithms.Algorithm
	id algorithms.Collective
}

func (b borrowed) Collective() algorithms.Collective     { return b.id }
func (borrowed) Grid(*channel.Group) []algorithms.Tuning { return nil }

// RowSum sums whole rows of 16. It takes its count from dst, and has a spare buffer that is longer,
// and differs from rank to rank. Unchecked has no reference.
func init() {
	id := must(algorithms.Define(algorithms.Definition{Name: "RowSum", Buffers: []string{"dst", "src", "spare"}, Check: func(c *algorithms.Call) error {
		c.Count = c.Buffers[0].Len
		return nil
	}}))
	ok(algorithms.Register(borrowed{oneshot.New(), id}))
	ok(check.Register(id, check.Reference{Kinds: []algorithms.Kind{{Type: algorithms.Float32}}, Example: func(c check.Case) check.Example {
		n := c.Count / 2 / 16 * 16
		return check.Example{Buffers: []check.Data{
			check.Output(slices.Repeat([]float32{float32(c.Ranks)}, n)), check.Input(slices.Repeat([]float32{1}, n)), check.Input(make([]float32, c.Count+c.Rank)),
		}}
	}}))
	must(algorithms.Define(algorithms.Definition{Name: "Unchecked", Check: func(*algorithms.Call) error { return nil }}))
}

func TestADefinedCollectiveIsTunedByItsCount(t *testing.T) {
	o := smallTune
	o.Collectives, o.Sizes = []string{"RowSum"}, []Size{{Bytes: 64}, {Bytes: 1024}, {Bytes: 1028}}
	done, total := 0, -1
	o.Progress = func(d, t int) { done, total = d, t }
	out := NewRecorder(io.Discard)
	var got []string
	for _, r := range must(Tune(t.Context(), hostJob(2), o, out)).Results {
		got = append(got, fmt.Sprintln(r.Collective, r.Bytes, r.Symmetric, r.Algorithm))
	}
	if want := []string{"rowsum 512 true oneshot\n", "rowsum 512 false oneshot\n"}; !slices.Equal(got, want) || done != total {
		t.Errorf("got %q after %d of %d steps", got, done, total)
	}
	if skipped := fmt.Sprint(out.Report().Skipped); !strings.Contains(skipped, "64 B: such a call has a count of 0") || !strings.Contains(skipped, "1028 B: such a call has the same count") {
		t.Errorf("it skipped %s", skipped)
	}
}

func TestWhatCannotBeTunedIsNamed(t *testing.T) {
	twoNodes := hostJob(2)
	twoNodes.Config.RanksPerNode, twoNodes.Config.Net = 1, "tcp"
	for _, c := range []struct {
		job             Job
		name, typ, want string
	}{
		{hostJob(2), "scan", "", "alltoall, rowsum"},
		{hostJob(2), "Barrier", "", "barrier has nothing to tune"},
		{hostJob(2), "sendrecv", "", "sendrecv has nothing to tune"},
		{hostJob(2), "unchecked", "", "check.Register"},
		{hostJob(2), "rowsum", "double", "its reference has no double"},
		{hostJob(2), "rowsum", "", "every size of rowsum was skipped"},
		{twoNodes, "rowsum", "", "none of its algorithms runs on this job"},
	} {
		o := TuneOptions{Collectives: []string{c.name}, Type: c.typ, Sizes: []Size{{Bytes: 8}}, Method: smallTune.Method}
		if _, err := Tune(t.Context(), c.job, o, NewRecorder(io.Discard)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v, want %q", c.name, err, c.want)
		}
	}
}
