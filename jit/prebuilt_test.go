package jit

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/goccl/goccl/device"
)

func TestPrebuiltEntriesNeedNoCompiler(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, target device.Target) {
		dir := filepath.Join(newWorld(t).dir, "prebuilt")
		check(t, Prebuild(t.Context(), dir, target, sample("k")))
		want := fingerprint(mustBuild(t, target, sample("k")))

		t.Setenv("GOCCL_CACHE_DIR", dir)
		for _, name := range []string{"CXX", "GOCCL_NVRTC", "GOCCL_NVCC"} {
			t.Setenv(name, filepath.Join(dir, "absent"))
		}
		if got := fingerprint(mustBuild(t, target, sample("k"))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		changed := sample("k")
		changed.Defines = map[string]string{"A": "1"}
		_, err := Build(t.Context(), target, changed)
		wantError(t, err, "k.cu -DA=1", dir+" lacks it", "goccl build")
		if !errors.Is(err, ErrNoCompiler) {
			t.Errorf("%v does not match ErrNoCompiler", err)
		}
		target.Arch = "sm_80"
		_, err = Build(t.Context(), target, sample("k"))
		wantError(t, err, "lacks it", "sm_80")

		check(t, os.Chmod(dir, 0o777))
		_, err = Build(t.Context(), target, sample("k"))
		wantError(t, err, "others can write to")
	})
}

func TestPrebuiltNativeCodeStaysOnItsCPU(t *testing.T) {
	u := must(newUnit(Source{}))
	t.Setenv("GOCCL_HOST_ARCH", "")
	here, cpu := must(prebuiltKey(request{target: host}, u)), thisCPU
	defer func() { thisCPU = cpu }()
	thisCPU = func() (string, error) { return "another CPU", nil }
	if must(prebuiltKey(request{target: host}, u)) == here {
		t.Error("the key ignores the CPU")
	}
}

func TestPrebuildFailsIfItCannotWrite(t *testing.T) {
	need(t, host)
	w := newWorld(t)
	check(t, os.WriteFile(w.cache, nil, 0o600))
	wantError(t, Prebuild(t.Context(), w.cache, host, sample("k")), w.cache)
}
