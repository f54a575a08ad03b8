// Package bench_test tries compare.py.
package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/goccl/goccl/internal/testenv"
)

func need(t *testing.T, tools ...string) {
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			testenv.MissingTool(t, tool, err)
		}
	}
}

// compare runs the script, and checks its status and that its output matches each pattern.
func compare(t *testing.T, folder, args string, status int, patterns ...string) {
	t.Helper()
	need(t, "python3")
	cmd := exec.CommandContext(t.Context(), "python3", append([]string{"-B", "compare.py", "--out", folder}, strings.Fields(args)...)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("got %v, want status %d:\n%s", err, status, out)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(out) {
			t.Errorf("nothing matches %q in:\n%s", pattern, out)
		}
	}
}

func write(t *testing.T, folder, name, text string) string {
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func build(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "goccl")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", path, "../cmd/goccl").CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return path
}

func TestRatios(t *testing.T) {
	folder := t.TempDir()
	// PyTorch takes 8 times as long as goccl at the six points of 2 ranks, and as long at the other ten.
	save := func(ranks, theirs, wrong int) {
		var ours, peers []string
		for _, size := range []int{1 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 256 << 20} {
			ours = append(ours, fmt.Sprintf(`{"memory": "symmetric", "type": "float", "bytes": %d,
				"outOfPlace": {"us": 2000, "wrong": %d}, "inPlace": {"us": 1000, "wrong": 0}}`, size, wrong))
			for _, us := range []int{theirs, 99999} {
				peers = append(peers, fmt.Sprintf(`{"ranks": %d, "bytes": %d, "us": %d}`, ranks, size, us))
			}
		}
		write(t, folder, fmt.Sprintf("processes-%d.json", ranks), fmt.Sprintf(`{"device": "X", "ranks": %d, "rows": [%s]}`, ranks, strings.Join(ours, ",")))
		write(t, folder, fmt.Sprintf("torch-%d.json", ranks), `{"rows": [`+strings.Join(peers, ",")+`]}`)
	}
	save(2, 8000, 0)
	save(4, 1000, 0)
	save(8, 1000, 0)
	write(t, folder, "copy.json", `{"figures": [{"name": "copy rate", "value": 2147.483648, "unit": "GB/s"}]}`)
	compare(t, folder, "", 0,
		`speed-up, geometric mean: 2\.181 \(target >= 1\.8: met\)`, `speed-up, least: 1\.000 \(target >= 1\.2: MISSED\)`,
		`share of the floor, least: 0\.500 \(target >= 0\.92: MISSED\)`)

	save(8, 1000, 1)
	compare(t, folder, "", 0, `speed-up, geometric mean: 2\.828 \(only 12 of 16 points\)`)
}

func TestAStepThatHangsIsEnded(t *testing.T) {
	folder := t.TempDir()
	hangs := write(t, folder, "hangs", "#!/bin/sh\nexec sleep 100\n")
	compare(t, folder, "copy overhead --limit 0.5 --goccl "+hangs, 1, `FAILED: copy \(timed out\), overhead \(no time left\)`)
}

func TestPartsOnTheHost(t *testing.T) {
	args := " --quick --ranks 2 --device host --max-bytes 1024 --step-limit 80 --goccl " + build(t)
	t.Run("goccl alone", func(t *testing.T) {
		compare(t, t.TempDir(), "processes copy overhead channels threads tune"+args, 0,
			`graph replay.*\n.*\n +2 +1 KiB +\d`, `floor, at \d+ GB/s`, `allreduce, symmetric: .*target`,
			`proxy, trigger: .*target`, `port channel, .*1 KiB: .*target`, `proxy, triggers: .*target`, `idle communicator: .*target`,
			`ACROSS RUNS`, `built-in / tuned`)
	})
	t.Run("beside Open MPI", func(t *testing.T) {
		need(t, "mpicc", "mpirun")
		compare(t, t.TempDir(), "host"+args, 0, `\n +2 +64 B( +[\d.]+){5}\n`)
	})
}
