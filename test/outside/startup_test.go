package outside

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goccl/goccl/internal/launch"
)

// results keeps what ranks print, and when the last of it came.
type results struct {
	strings.Builder
	last time.Time
}

func (r *results) Write(p []byte) (int, error) {
	r.last = time.Now()
	return r.Builder.Write(p)
}

// BenchmarkFirstResult times an 8-rank host job with a warm cache, from the start of its processes
// until every rank has the result of an all-reduce. The aim is 500 ms.
func BenchmarkFirstResult(b *testing.B) {
	program := filepath.Join(b.TempDir(), "first")
	if out, err := exec.CommandContext(b.Context(), "go", "build", "-buildvcs=false", "-o", program, "./testdata/first").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	b.Setenv("GOCCL_DEVICE", "host")
	b.Setenv("GOCCL_CACHE_DIR", b.TempDir())
	b.Run("one process", func(b *testing.B) {
		measure(b, func(out *results) error {
			cmd := exec.CommandContext(b.Context(), program)
			cmd.Stdout, cmd.Stderr = out, out
			return cmd.Run()
		})
	})
	b.Run("eight processes", func(b *testing.B) {
		measure(b, func(out *results) error {
			return launch.Run(b.Context(), launch.Options{Ranks: 8, Command: []string{program}, Stdout: out, Stderr: out})
		})
	})
}

func measure(b *testing.B, job func(*results) error) {
	once := func() time.Duration {
		var out results
		start := time.Now()
		if err := job(&out); err != nil || out.String() != strings.Repeat("28\n", 8) {
			b.Fatalf("%v\n%s", err, &out)
		}
		return out.last.Sub(start)
	}
	once() // warms the cache
	var total, worst time.Duration
	before := childrensCPU(b)
	for b.Loop() {
		took := once()
		total, worst = total+took, max(worst, took)
	}
	b.ReportMetric(0, "ns/op") // it would include the shutdown
	b.ReportMetric(total.Seconds()*1e3/float64(b.N), "mean-ms")
	b.ReportMetric(worst.Seconds()*1e3, "worst-ms")
	b.ReportMetric((childrensCPU(b)-before).Seconds()*1e3/float64(b.N), "cpu-ms")
}

func childrensCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
