package release

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/bench"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// wantWhole fails for each value in a JSON file that is not in what was loaded from it. That may
// have more fields, and a newer number in versionKey.
func wantWhole(t *testing.T, path string, loaded any, versionKey string) {
	t.Helper()
	var was, is map[string]any
	again, err := json.Marshal(loaded)
	must(t, err)
	must(t, json.Unmarshal(again, &is))
	must(t, json.Unmarshal([]byte(read(t, path)), &was))
	delete(was, versionKey)
	for _, loss := range losses(path+": ", was, is) {
		t.Error(loss)
	}
}

func losses(where string, was, is any) (found []string) {
	switch was := was.(type) {
	case map[string]any:
		is, _ := is.(map[string]any)
		for key, value := range was {
			found = append(found, losses(where+"."+key, value, is[key])...)
		}
	case []any:
		is, _ := is.([]any)
		if len(is) != len(was) {
			return []string{fmt.Sprintf("%s has %d entries, and opens with %d", where, len(was), len(is))}
		}
		for i := range was {
			found = append(found, losses(fmt.Sprintf("%s[%d]", where, i), was[i], is[i])...)
		}
	default:
		if was != is {
			return []string{fmt.Sprintf("%s is %v, and opens as %v", where, was, is)}
		}
	}
	return found
}

func TestResultFilesOpenWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		paths, err := filepath.Glob(r.recorded("bench-*.json"))
		if len(paths) == 0 {
			t.Fatalf("the release has no result files (%v); run record.sh", err)
		}
		plot := filepath.Join(t.TempDir(), "plot.svg")
		output(t, today(t, "bench", "--from", strings.Join(paths, ","), "--plot", plot))
		drawing := read(t, plot)
		for _, path := range paths {
			report, err := bench.Load(path)
			must(t, err)
			wantWhole(t, path, report, "format")
			for _, row := range report.Rows {
				if !strings.Contains(drawing, ">"+row.Algorithm) {
					t.Errorf("%s: the plot has no line for %s", path, row.Algorithm)
				}
			}
		}
	})
}

func TestTuningFileOpensWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		file, err := tuning.Load(r.recorded("tuning.json"))
		must(t, err)
		wantWhole(t, r.recorded("tuning.json"), file, "version")
	})
}

// The run that wrote the tuning file's first table also reported its winners.
func TestTuningFileStillChooses(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		tuned, err := bench.Load(r.recorded("bench-tune.json"))
		must(t, err)
		if len(tuned.Choices) == 0 {
			t.Fatal("the release's tuner chose nothing")
		}
		// A table serves only the processor that it was made on.
		cfg := goccl.Config{Size: tuned.Ranks, TuningFile: filepath.Join(t.TempDir(), "tuning.json")}
		text := strings.ReplaceAll(read(t, r.recorded("tuning.json")), tuned.Device, hostName(t))
		must(t, os.WriteFile(cfg.TuningFile, []byte(text), 0o600))
		for _, choice := range tuned.Choices {
			if choice.Collective != "" && choice.Collective != "allreduce" { // follows makes no other call
				continue
			}
			must(t, goccl.Run(t.Context(), cfg, func(c *goccl.Comm) error { return follows(c, choice) }))
		}
	})
}

func hostName(t *testing.T) string {
	host, err := device.Open("host", 0)
	must(t, err)
	defer host.Close()
	return host.Info().Name
}

// follows returns an error unless the automatic choice for a size and memory is the tuner's.
func follows(c *goccl.Comm, choice bench.Choice) error {
	b, err := goccl.Alloc[float32](c, choice.Bytes/4)
	if err == nil && choice.Memory != bench.Symmetric {
		b, err = goccl.WrapSlice(c, make([]float32, b.Len()))
	}
	if err == nil {
		err = goccl.AllReduce(c, b, b, goccl.Sum)
	}
	if used := c.Stats().Algorithms; err == nil && (len(used) != 1 || used[0].Algorithm != choice.Algorithm) {
		return fmt.Errorf("%d bytes of %s memory ran as %v, but the file says %s", choice.Bytes, choice.Memory, used, choice.Algorithm)
	}
	return err
}
