package jit

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/goccl/goccl/device"
)

func keyOf(t *testing.T, req request, src Source) key {
	t.Helper()
	c, err := newCompiler(t.Context(), req)
	check(t, err)
	return must(newUnit(src)).key(c.identity())
}

func TestKeyCoversSource(t *testing.T) {
	seen := map[key]int{}
	for i, src := range []Source{
		{}, {Name: "a"}, {Text: "a"}, {Name: "a", Text: "b"}, {Name: "ab"},
		{Kernels: []string{"a"}}, {Kernels: []string{"a", "b"}}, {Kernels: []string{"b", "a"}}, {Kernels: []string{"ab"}},
		{Defines: map[string]string{"a": ""}}, {Defines: map[string]string{"a": "1"}}, {Defines: map[string]string{"b": "1"}},
		{Headers: files("a", "")}, {Headers: files("a", "b")}, {Headers: files("ab", "")}, {Headers: files("d/a", "b")},
	} {
		k := must(newUnit(src)).key(nil)
		if j, ok := seen[k]; ok {
			t.Errorf("sources %d and %d share a key", j, i)
		}
		seen[k] = i
	}
	u := must(newUnit(Source{}))
	u.own = must(readHeaders(files("goccl/goccl.h", "another release")))
	if _, ok := seen[u.key(nil)]; ok {
		t.Error("the key ignores goccl's own headers")
	}
}

func TestKeyCoversHostCompiler(t *testing.T) {
	need(t, host)
	newWorld(t)
	of := func(arch string) key {
		return keyOf(t, request{target: device.Target{Kind: device.Host, Arch: arch}}, Source{})
	}
	native, named := of(""), of("one")
	if native != of("native") || native == named || named == of("two") {
		t.Error("the key does not follow the architecture")
	}
	cpu := thisCPU
	defer func() { thisCPU = cpu }()
	thisCPU = func() (string, error) { return "another CPU", nil }
	if of("") == native || of("one") != named {
		t.Error("the CPU must count for native code, and only for that")
	}
	t.Setenv("GOCCL_HOST_ARCH", "one")
	if of("") != named || of("two") == named {
		t.Error("GOCCL_HOST_ARCH must apply just when the target names nothing")
	}
	t.Setenv("CXX", must(findCXX(t.Context())).String()+" -g")
	if of("one") == named {
		t.Error("the key ignores flags in CXX")
	}
}

func TestKeyFollowsVersionNotPath(t *testing.T) {
	newWorld(t)
	install := func(text string) key {
		path := filepath.Join(t.TempDir(), "c++")
		check(t, os.WriteFile(path, []byte(text), 0o700))
		t.Setenv("CXX", path)
		return keyOf(t, request{target: host}, Source{})
	}
	for _, compiler := range []string{
		"cannot be run, but reads like GCC VERSION\x00Using built-in specs.\n\x00",
		"#!/bin/sh\necho '#define __cplusplus 1'; echo '#define __VERSION__ VERSION.0'",
	} {
		first := install(compiler)
		if install(compiler) != first || install(strings.ReplaceAll(compiler, " VERSION", " NEXT")) == first {
			t.Errorf("wrong keys for %q", compiler)
		}
	}
}

func TestKeyIgnoresWhereNVRTCIs(t *testing.T) {
	need(t, sm90)
	c := must(newCompiler(t.Context(), request{target: sm90})).(*gpuCompiler)
	library := *c.library
	other := &gpuCompiler{library: &library, flags: c.flags}
	library.Path = "/elsewhere"
	if digest(other.identity()) != digest(c.identity()) {
		t.Error("the path counts")
	}
	library.Minor++
	if digest(other.identity()) == digest(c.identity()) {
		t.Error("the version does not count")
	}
}

func TestDescribeCPU(t *testing.T) {
	of := func(cpuinfo string) string { return must(describeCPU(strings.NewReader(cpuinfo))) }
	base := of("processor\t: 0\nmodel\t\t: 85\ncpu MHz\t\t: 1200\nflags\t\t: sse avx2\n\nprocessor\t: 1\nmodel\t\t: 85\n")
	if base != of("processor\t: 4\nmodel\t\t: 85\ncpu MHz\t\t: 3400\nflags\t\t: sse avx2\n") {
		t.Error("the clock or the number of processors counts")
	}
	if base == of("model\t\t: 85\nflags\t\t: sse avx2 avx512f\n") || of("Features\t: fp\n") == of("Features\t: fp sve\n") {
		t.Error("the instruction set does not count")
	}
	if _, err := describeCPU(strings.NewReader("")); err == nil {
		t.Error("an unknown CPU has an identity")
	}
}
