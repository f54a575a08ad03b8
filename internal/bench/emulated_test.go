package bench

import (
	"strings"
	"testing"

	"github.com/goccl/goccl"
)

func TestEmulatedSwitchIsMarkedAndNotTuned(t *testing.T) {
	t.Setenv("GOCCL_NVLS", "emulate")
	job, sizes, method := Job{goccl.Config{Size: 2, Device: "host"}, 2}, []Size{{Bytes: 64}}, Method{Iters: 1, Samples: 1}
	var text strings.Builder
	out := NewRecorder(&text)
	if err := Run(t.Context(), job, Options{
		Collective: &Collectives[0], Sizes: sizes, Types: []string{"float"}, Ops: []string{"sum"},
		Algorithms: []string{"nvls", Auto}, Memories: []Memory{Symmetric}, Checks: 1, Method: method,
	}, out); err != nil {
		t.Fatal(err)
	}
	if rows := out.Report().Rows; !rows[0].Emulated || rows[1].Emulated || strings.Count(text.String(), "emulated switch") != 1 {
		t.Errorf("the rows are %+v, printed as:\n%s", rows, &text)
	}
	table, err := Tune(t.Context(), job, TuneOptions{Collectives: []string{"allreduce"}, Sizes: sizes, Type: "float", Method: method}, NewRecorder(&text))
	if err != nil {
		t.Fatal(err)
	}
	for _, result := range table.Results {
		if result.Algorithm == "nvls" {
			t.Errorf("the table has %+v", result)
		}
	}
}
