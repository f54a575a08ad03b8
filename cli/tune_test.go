package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/goccl/goccl/internal/choice/tuning"
)

func TestTuneAddsATableThatInitLoads(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "tuning.json")
	const quickly, allReduce = " --sizes 1K -n 2 --samples 1", " --collective allreduce"
	setting := "GOCCL_TUNING_FILE=" + path
	expect(t, command(t, "launch -n 2 -- goccl tune"+allReduce+quickly, setting), 0, "100%", "[0] # Saved in "+path)
	expect(t, command(t, "tune -g 3 --output "+path+allReduce+quickly), 0)
	expect(t, command(t, "tune -g 1 --dry-run"+allReduce+quickly, setting), 0)
	before, err := tuning.Load(path)
	if err != nil || len(before.Tables) != 2 {
		t.Fatalf("want a table for 2 ranks and one for 3, got %+v, %v", before, err)
	}
	expect(t, command(t, "tune -g 3 --collective AllGather"+quickly, setting), 0, "100%  allgather      both", "now has version 2")
	after, err := tuning.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	results := &after.Tables[1].Results
	all := len(*results)
	*results = slices.DeleteFunc(*results, func(r tuning.Result) bool { return r.Collective == "allgather" })
	if len(*results) == all || !reflect.DeepEqual(after.Tables, before.Tables) {
		t.Errorf("all-gather added %d results, and the rest went from %+v to %+v", all-len(*results), before, after)
	}
	expect(t, command(t, "bench -g 2"+quickly, setting, "GOCCL_LOG=info"), 0, "coversThisJob=true")

	if err := os.WriteFile(path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	expect(t, command(t, "tune"+quickly, setting), 1, "damaged")
	if text, _ := os.ReadFile(path); string(text) != "{" {
		t.Errorf("the damaged file was replaced by %q", text)
	}
}
