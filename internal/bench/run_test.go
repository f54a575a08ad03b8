package bench

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/goccl/goccl/algorithms"
)

func smallRun(algorithm string) Options {
	return Options{
		Collective: &Collectives[0], Sizes: []Size{{Bytes: 4003}}, Types: []string{"float"}, Ops: []string{"sum"},
		Algorithms: []string{algorithm}, Memories: []Memory{Ordinary}, Checks: 1, Method: Method{Iters: 2, Samples: 2},
	}
}

func TestRunPrintsAndKeepsCheckedRows(t *testing.T) {
	o := smallRun(Auto)
	o.Sizes, o.Memories, o.Graph = []Size{{Bytes: 0}, {4003, 3}}, []Memory{Ordinary, Symmetric}, true
	var text strings.Builder
	out := NewRecorder(&text)
	ok(Run(t.Context(), hostJob(3), o, out))

	var data [][]string
	for line := range strings.Lines(text.String()) {
		if !strings.HasPrefix(line, "#") {
			data = append(data, strings.Fields(line))
		}
	}
	if len(data) != 4 || len(data[1]) != 13 || strings.Join(data[1][:5], " ") != "4000 1000 float sum -1" ||
		!strings.Contains(text.String(), "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : ") {
		t.Fatalf("not nccl-tests' table:\n%s", &text)
	}
	report := out.Report()
	row := report.Rows[3]
	if row.Memory != Symmetric || row.Iters != 3 || report.Ranks != 3 {
		t.Errorf("got %+v", report)
	}
	for _, r := range []Result{row.OutOfPlace, row.InPlace} {
		if *r.Wrong != 0 || math.Abs(r.AlgBW*r.Microseconds-4) > 1e-9 || math.Abs(r.BusBW/r.AlgBW-4.0/3) > 1e-9 {
			t.Errorf("4000 bytes among 3 ranks: %+v", r)
		}
	}

	path := filepath.Join(t.TempDir(), "run.json")
	ok(report.Save(path))
	if loaded := must(Load(path)); !reflect.DeepEqual(loaded.Rows, report.Rows) || !reflect.DeepEqual(loaded.Setting, report.Setting) {
		t.Errorf("loaded %+v, saved %+v", loaded, report)
	}
}

func TestWrongResultsAreCountedAndFail(t *testing.T) {
	rig(t, dropLast)
	var text strings.Builder
	out := NewRecorder(&text)
	err := Run(t.Context(), hostJob(2), smallRun("rigged"), out)
	// Out of place, each rank checks the timed calls' result too.
	if row := out.Report().Rows[0]; *row.OutOfPlace.Wrong != 4 || *row.InPlace.Wrong != 2 {
		t.Errorf("got %d and %d wrong, want 4 and 2", *row.OutOfPlace.Wrong, *row.InPlace.Wrong)
	}
	if err == nil || !strings.Contains(text.String(), "# Out of bounds values : 6 FAILED") {
		t.Errorf("got %v:\n%s", err, &text)
	}

	unchecked := smallRun("rigged")
	unchecked.Checks = 0
	text.Reset()
	if err := Run(t.Context(), hostJob(2), unchecked, NewRecorder(&text)); err != nil || strings.Count(text.String(), "N/A") != 2 {
		t.Errorf("unchecked, got %v:\n%s", err, &text)
	}
}

func TestAGraphIsCapturedOnceAndReplayed(t *testing.T) {
	var captured, eager atomic.Int32
	rig(t, func(call *algorithms.Call, launch func(*algorithms.Call) error) error {
		if call.Stream.Capturing() {
			captured.Add(1)
		} else {
			eager.Add(1)
		}
		return launch(call)
	})
	o := smallRun("rigged")
	o.Method = Method{Iters: 7, Warmup: 2, Samples: 5, Graph: true}
	ok(Run(t.Context(), hostJob(1), o, NewRecorder(io.Discard)))
	if captured.Load() != 2*7 || eager.Load() != 2*(1+2) {
		t.Errorf("%d calls captured and %d eager, want 14 and 6", captured.Load(), eager.Load())
	}
}

func TestARefusalIsSkippedOnlyUnderAll(t *testing.T) {
	out := NewRecorder(io.Discard)
	ok(Run(t.Context(), hostJob(2), smallRun("all"), out))
	report := out.Report()
	if !strings.Contains(strings.Join(report.Skipped, "\n"), "not rigged") ||
		len(report.Rows)+len(report.Skipped) != len(Collectives[0].AlgorithmNames()) {
		t.Errorf("got %+v", report)
	}
	if err := Run(t.Context(), hostJob(2), smallRun("rigged"), out); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("by name, got %v", err)
	}
}

func TestLoadNamesTheCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.json")
	for text, want := range map[string]string{
		`{"format": 2, "rows": "new"}`: "use a newer one",
		`{"format": 1, "bench`:         "damaged",
		`{"tables": []}`:               "not a benchmark's report",
	} {
		ok(os.WriteFile(path, []byte(text), 0o600))
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestBlockingCallsFindTheStreamIdle(t *testing.T) {
	var calls, idle atomic.Int32
	rig(t, func(call *algorithms.Call, launch func(*algorithms.Call) error) error {
		if calls.Add(1); must(call.Stream.Idle()) {
			idle.Add(1)
		}
		return launch(call)
	})
	o := smallRun("rigged")
	o.Sizes, o.Method = []Size{{Bytes: 1 << 20}}, Method{Iters: 7, Warmup: 2, Samples: 3, Blocking: true}
	out := NewRecorder(io.Discard)
	ok(Run(t.Context(), hostJob(2), o, out))
	// At each of two placements, the checked call and the first warm-up come straight after other work.
	if busy := calls.Load() - idle.Load(); calls.Load() != 2*2*(1+2+3*8) || busy > 2*2*2 {
		t.Errorf("%d of %d calls were queued behind other work", busy, calls.Load())
	}
	if r := out.Report(); !r.Method.Blocking || r.Rows[0].InPlace.Microseconds <= 0 {
		t.Errorf("got %+v", r)
	}
	o.Graph = true
	if err := Run(t.Context(), hostJob(2), o, out); err == nil || !strings.Contains(err.Error(), "--blocking") {
		t.Errorf("with a graph, got %v", err)
	}
}
