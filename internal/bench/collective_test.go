package bench

import (
	"io"
	"testing"

	"github.com/goccl/goccl"
)

func TestEveryCollectiveGivesRightResults(t *testing.T) {
	// With 3 ranks, 1,000 elements are cut into shares of 320.
	want := map[string]struct {
		bytes, count int
		busFactor    float64
	}{
		"allreduce": {4000, 1000, 4.0 / 3}, "broadcast": {4000, 1000, 1}, "reduce": {4000, 1000, 1}, "sendrecv": {4000, 1000, 1},
		"allgather": {3840, 320, 2.0 / 3}, "reducescatter": {3840, 320, 2.0 / 3}, "alltoall": {3840, 320, 2.0 / 3},
	}
	for i, c := range Collectives {
		out := NewRecorder(io.Discard)
		err := Run(t.Context(), Job{Config: goccl.Config{Size: 3, Device: "host", TuningFile: "off"}, Local: 3}, Options{
			Collective: &Collectives[i], Sizes: []Size{{Bytes: 4000}}, Types: []string{"float"}, Ops: []string{"sum"},
			Algorithms: []string{Auto}, Memories: []Memory{Ordinary, Symmetric}, Root: 1, Checks: 1, Method: Method{Iters: 1, Samples: 1},
		}, out)
		if err != nil {
			t.Fatalf("%s: %v", c.Name, err)
		}
		want := want[c.Name]
		for _, row := range out.Report().Rows[:2] {
			if row.Bytes != want.bytes || row.Count != want.count || c.busFactor(3) != want.busFactor || *row.OutOfPlace.Wrong+*row.InPlace.Wrong != 0 {
				t.Errorf("%s gave %+v; want %+v", c.Name, row, want)
			}
		}
	}
}
