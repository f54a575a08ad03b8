package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms/pointtopoint"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/testing/fakecuda"
	"github.com/goccl/goccl/internal/testing/testenv"
	"github.com/goccl/goccl/jit"
)

const asBareMachine = "TEST_BINARY_HAS_NO_COMPILER"

func TestBuildServesAHostWithNoCompiler(t *testing.T) {
	if os.Getenv(asBareMachine) != "" {
		if os.Geteuid() == 0 { // modes do not bind root
			if err := errors.Join(syscall.Setgid(65534), syscall.Setuid(65534)); err != nil {
				t.Fatal(err)
			}
		}
		useBareMachine(t, "host")
		return
	}
	buildAndServe(t, "host", nil)
}

// The stand-in loads the real cubins and checks the launches, but runs nothing.
func TestBuildServesAGPUWithNoCompiler(t *testing.T) {
	if os.Getenv(asBareMachine) != "" {
		useBareMachine(t, "cuda")
		return
	}
	if _, err := jit.Find(t.Context(), device.Target{Kind: device.CUDA, Arch: "sm_90"}, ""); err != nil {
		testenv.MissingTool(t, "a compiler for GPUs", err)
	}
	buildAndServe(t, "sm_90", fakecuda.New(t, fakecuda.Config{GPUs: 2}).Environ())
}

// buildAndServe runs the test again where there is nothing but a moved, read-only build.
func buildAndServe(t *testing.T, target string, env []string) {
	built := filepath.Join(t.TempDir(), "built")
	expect(t, command(t, "build -d float --node-ranks 2 --collective allreduce,barrier,sendrecv,bench --algo oneshot,packet,allpairs -j 2 --target "+target+" --output "+built), 0, "GOCCL_CACHE_DIR="+built)

	dir := built + " and moved"
	entries, err := os.ReadDir(built)
	err = errors.Join(err, os.Rename(built, dir), os.Chmod(dir, 0o555),
		os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(filepath.Dir(filepath.Dir(dir)), 0o755))
	if err != nil {
		t.Fatal(err)
	}
	defer os.Chmod(dir, 0o700) //nolint:errcheck // a failure shows when the folder is removed

	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(env, asBareMachine+"=1", "GOCCL_CACHE_DIR="+dir, "GOCCL_TUNING_FILE=off", "GOCCL_TIMEOUT=60", "GORACE=atexit_sleep_ms=0",
		"GOCCL_HOST_ARCH="+os.Getenv("GOCCL_HOST_ARCH"), "PATH=/absent", "CXX=", "GOCCL_NVRTC=/absent", "GOCCL_NVCC=/absent")
	if out := expect(t, cmd, 0, "--- PASS: "+t.Name()); strings.Contains(out, "WARN") {
		t.Errorf("want no warning:\n%s", out)
	}
	if target == "host" { // the stand-in gives no results to check
		for _, line := range []string{"bench -g 2 --sizes 1K", "bench pingpong --sizes 1K", "bench overhead"} {
			expect(t, command(t, line+" -n 1 --samples 1", cmd.Env...), 0)
		}
	}
	if after, _ := os.ReadDir(dir); len(after) != len(entries) {
		t.Errorf("the folder went from %d entries to %d", len(entries), len(after))
	}
}

func useBareMachine(t *testing.T, name string) {
	err := goccl.Run(t.Context(), goccl.Config{Size: 2, Device: name}, func(c *goccl.Comm) error {
		if found, err := jit.Find(t.Context(), c.Device().Info().Target, ""); !errors.Is(err, jit.ErrNoCompiler) {
			t.Errorf("want no compiler, found %v, %v", found, err)
		}
		for _, n := range []int{1, 1 << 16, 1 << 20} { // sizes for different algorithms
			b, err := goccl.Alloc[float32](c, n)
			values := slices.Repeat([]float32{float32(c.Rank() + 1)}, n)
			if err := errors.Join(err, b.CopyFrom(values), goccl.AllReduce(c, b, b, goccl.Sum), b.CopyTo(values)); err != nil {
				return err
			}
			if name == "host" && (slices.Min(values) != 3 || slices.Max(values) != 3) {
				return fmt.Errorf("wrong sums of %d elements", n)
			}
		}
		if err := goccl.Barrier(c); err != nil {
			return err
		}
		if _, err := jit.Build(t.Context(), c.Device().Info().Target, pointtopoint.Source()); err != nil {
			return err
		}
		if err := goccl.Prepare[float64](c, goccl.Sum); !errors.Is(err, jit.ErrNoCompiler) ||
			!strings.Contains(err.Error(), "GOCCL_TYPE=double") || !strings.Contains(err.Error(), "goccl build") {
			t.Errorf("a type that was not built: %v", err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestBuildSelection(t *testing.T) {
	for flags, want := range map[string]int{
		"--target sm_90":                             3 * 4,
		"--target sm_80,sm_90 -d all -o min,max":     2 * 12 * 2 * 4,
		"--target sm_90 -d half --node-ranks 8,9,64": 2,
		"--target host -o all":                       3 * 5,
	} {
		out := expect(t, command(t, "build --dry-run --collective allreduce --algo oneshot "+flags), 0, "oneshot.cu -D")
		if got := strings.Count(out, "\n"); got != want {
			t.Errorf("%s: %d sources, want %d:\n%s", flags, got, want, out)
		}
	}
}

func TestBuildIncludesTheGeneralKernels(t *testing.T) {
	for target, want := range map[string]bool{"sm_90": true, "host": false} {
		if out := expect(t, command(t, "build --dry-run --target "+target), 0, "scale.cu"); strings.Contains(out, "ring.cu -DGOCCL_GENERAL=1") != want {
			t.Errorf("for %s, want general kernels: %v; got\n%s", target, want, out)
		}
	}
}

func TestBuildRefusesBadInput(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                "--target sm_90",
		"--target h100":                   "such as sm_90",
		"--target sm_x":                   "not a GPU architecture",
		"--target host -d float8":         "bfloat16",
		"--target host -o xor":            "avg or all",
		"--target host --algo tree":       "oneshot",
		"--target host --node-ranks 0":    "1 to 64",
		"--target host --collective scan": "sendrecv",
		"--target host --collective barrier --algo packet": "leave out",
		"--target host -j 0": "at least 1",
		"--target host":      "not a directory",
	} {
		expect(t, command(t, "build --output /dev/null/kernels "+flags), 1, want)
	}
}
