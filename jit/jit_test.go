package jit

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/goccl/goccl/device"
)

func files(namesAndTexts ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for pair := range slices.Chunk(namesAndTexts, 2) {
		fsys[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return fsys
}

const fill = `template <class T, int N> __global__ void fill(T* p) { static_assert(N > 0, "N is zero"); *p = N; }
extern "C" __global__ void plain() {}
`

func TestBuild(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, target device.Target) {
		newWorld(t)
		src := Source{
			Name: "dir/fill.cu",
			Text: `#include <goccl/goccl.h>
#include "lib/a.h"
#include <lib/b.h>
constexpr int list[] = {LIST};
static_assert(list[1] == 2 && sizeof(WORDS) == 7 && seven == 7, ""); NOTHING
` + fill + "// no newline at the end",
			Headers: files("lib/a.h", `#include "b.h"`, "lib/b.h", "#pragma once\n#include \"../c.h\"", "c.h", "constexpr int seven = 7;"),
			Defines: map[string]string{"LIST": "1, 2", "WORDS": `"$a b;c"`, "NOTHING": "", "ELEMENT": "unsigned int"},
			Kernels: []string{"fill<float, 2>", "fill<ELEMENT,3>", "plain"},
		}
		src.Headers.(fstest.MapFS)[src.Name] = &fstest.MapFile{Data: []byte(src.Text)} // as when one FS holds all
		image := mustBuild(t, target, src)
		if image.Target != target {
			t.Errorf("the image is for %v", image.Target)
		}
		if !bytes.HasPrefix(image.Code, []byte(elf.ELFMAG)) { // debug/elf cannot read CUDA 12's cubins
			t.Error("the code is not an ELF image")
		}
		seen := map[string]bool{}
		for _, kernel := range src.Kernels {
			name := image.Symbols[kernel]
			if name == "" || seen[name] || !bytes.Contains(image.Code, []byte(name+"\x00")) {
				t.Errorf("%s has no symbol of its own in the code: %q", kernel, name)
			}
			seen[name] = true
		}
		if mustBuild(t, target, src) != image {
			t.Error("a second build did not come from memory")
		}
		forget()
		if fingerprint(mustBuild(t, target, src)) != fingerprint(image) {
			t.Error("the image changed on its way through the disk")
		}
	})
}

func TestPTX(t *testing.T) { withEachGPUCompiler(t, testPTX) }

func testPTX(t *testing.T) {
	newWorld(t)
	src := Source{Text: "__global__ void k(float* p) { p[0] = p[1] / p[2] + sqrtf(p[3]); }", Kernels: []string{"k"}}
	mustBuild(t, sm90, src) // must not be taken for the PTX
	for _, arch := range []string{"sm_80", "sm_90", "sm_90a"} {
		ptx, err := PTX(t.Context(), device.Target{Kind: device.CUDA, Arch: arch}, src)
		check(t, err)
		for _, want := range []string{".target " + arch + "\n", "div.rn.f32", "sqrt.rn.f32"} {
			if !strings.Contains(ptx, want) || strings.Contains(ptx, ".ftz") || strings.Contains(ptx, "\x00") {
				t.Errorf("want IEEE code with %q:\n%s", want, ptx)
			}
		}
	}
	_, err := PTX(t.Context(), host, src)
	wantError(t, err, "PTX needs")
}

func TestCompileErrors(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, target device.Target) {
		w := newWorld(t)
		for _, c := range []struct {
			text, kernel, file string
			line               int
			message            string
		}{
			{"#warning first\n\n__global__ void k() { oops(); }\n__global__ void l() { later(); }", "k", "my kernel.cu", 3, "oops"},
			{"\n#include <absent.h>", "k", "my kernel.cu", 2, "absent.h"},
			{"#include <lib/bad.h>", "k", "lib/bad.h", 2, "oops"},
			{fill, "fill<int, 0>", "my kernel.cu", 1, "N is zero"},
			{fill, "absent", "Source.Kernels", 2, `"absent"`},
			{fill, "fill<int>", "Source.Kernels", 2, `"fill<int>"`},
			{fill + `__global__ void k() { asm("oops;"); }`, "k", "", 0, "oops"},
		} {
			_, err := Build(t.Context(), target, Source{
				Name: "my kernel.cu", Text: c.text, Kernels: []string{"plain", c.kernel},
				Headers: files("lib/bad.h", "\nconstexpr int x = oops;"),
			})
			e, ok := errors.AsType[*CompileError](err)
			if !ok {
				t.Fatalf("%s: got %v", c.text, err)
			}
			if c.file != "" && (e.File != c.file || e.Line != c.line) || !strings.Contains(e.Message, c.message) {
				t.Errorf("got %v, want %s:%d: %s\n%s", e, c.file, c.line, c.message, e.Log)
			}
			if strings.Contains(err.Error(), "\n") || e.Log == "" || c.file != "" && strings.Contains(e.Log, w.tmp) || strings.Contains(e.Log, "../") {
				t.Errorf("want a short message, and a log with no temporary paths: %v\n%s", err, e.Log)
			}
		}
		w.entries(t, 0)
	})
}

func TestWorkingDirectoryIsNotSearched(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, target device.Target) {
		dir := newWorld(t).dir
		check(t, os.CopyFS(dir, files("goccl/goccl.h", "#error shadowed", "goccl/host.h", "#error shadowed", "local.h", "")))
		t.Chdir(dir)
		t.Setenv("CPATH", dir)
		mustBuild(t, target, Source{Text: "#include \"goccl/goccl.h\"\n#include <goccl/goccl.h>"})
		_, err := Build(t.Context(), target, Source{Text: `#include "local.h"`})
		wantError(t, err, "local.h")
	})
}

func TestBadInput(t *testing.T) {
	newWorld(t)
	for want, src := range map[string]Source{
		"Source.Name":           {Name: `a"b`},
		"NUL":                   {Text: "a\x00b"},
		"must be an identifier": {Defines: map[string]string{"A B": "1"}},
		"one line":              {Defines: map[string]string{"A": "1\n2"}},
		"does not name":         {Kernels: []string{" "}},
		"goccl's headers":       {Headers: files("goccl/goccl.h", "")},
		"rename one":            {Name: "a.cu", Headers: files("a.cu", "other")},
		"reading Source.Header": {Headers: os.DirFS(filepath.Join(t.TempDir(), "absent"))},
	} {
		_, err := Build(t.Context(), host, src)
		wantError(t, err, want)
	}
	for want, target := range map[string]device.Target{
		"unknown kind": {Kind: "tpu"},
		`"sm_90"`:      {Kind: device.CUDA, Arch: "compute_90"},
	} {
		_, err := Build(t.Context(), target, sample("k"))
		wantError(t, err, want)
	}
}

func TestUnknownArchitecture(t *testing.T) {
	withEachCompiler(t, func(t *testing.T, target device.Target) {
		newWorld(t)
		target.Arch = "sm_990"
		_, err := Build(t.Context(), target, sample("k"))
		if target.Kind == device.Host {
			wantError(t, err, "sm_990", "GOCCL_HOST_ARCH")
		} else if os.Getenv("GOCCL_COMPILER") == string(NVCC) {
			wantError(t, err, "Unsupported", "sm_990")
		} else {
			wantError(t, err, "too old for sm_990", "install a newer NVRTC")
		}
	})
}

func TestNoCompiler(t *testing.T) {
	dir := newWorld(t).dir
	for _, c := range []struct {
		target      device.Target
		name, value string
		cure        string
	}{
		{host, "PATH", dir, "install g++"},
		{host, "CXX", dir + "/absent -O2", "set CXX"},
		{host, "CXX", "true", "not a C++ compiler"},
		{sm90, "GOCCL_NVRTC", dir + "/libnvrtc.so.13", "unset it"},
		{sm90, "GOCCL_NVCC", dir + "/nvcc", "install the CUDA toolkit"},
		{sm90, "GOCCL_NVCC", "true", "is not nvcc"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("CXX", "")
			t.Setenv(c.name, c.value)
			if c.name == "GOCCL_NVCC" {
				t.Setenv("GOCCL_COMPILER", "nvcc")
			}
			_, err := Build(t.Context(), c.target, sample("k"))
			wantError(t, err, c.value, c.cure)
			if !errors.Is(err, ErrNoCompiler) {
				t.Errorf("%v does not match ErrNoCompiler", err)
			}
		})
	}
}

// The loader never unloads an object that has a unique symbol.
func TestHostObjectsCanUnload(t *testing.T) {
	need(t, host)
	newWorld(t)
	image := mustBuild(t, host, Source{Kernels: []string{"k"}, Text: `
__attribute__((visibility("default"))) inline int& count() { static int n; return n; }
__global__ void k() { count()++; }`})
	const bindUnique = elf.STB_LOOS
	for _, s := range must(must(elf.NewFile(bytes.NewReader(image.Code))).DynamicSymbols()) {
		if elf.ST_BIND(s.Info) == bindUnique {
			t.Errorf("%s is unique", s.Name)
		}
	}
}
