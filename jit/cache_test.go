package jit

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEveryDamageIsNoticed(t *testing.T) {
	k := digest([]string{"k"})
	entry := encodeEntry(k, &object{[]byte("some\ncode"), map[string]string{"k<int>": "_Z1k"}})
	if o := decodeEntry(k, entry); o == nil || string(o.code) != "some\ncode" || o.symbols["k<int>"] != "_Z1k" {
		t.Fatalf("decoded %v", o)
	}
	for i := range entry {
		flipped := bytes.Clone(entry)
		flipped[i] ^= 1
		if decodeEntry(k, entry[:i]) != nil || decodeEntry(k, flipped) != nil {
			t.Errorf("missed damage at byte %d", i)
		}
	}
	if decodeEntry(k, append(entry, 0)) != nil || decodeEntry(key{}, entry) != nil {
		t.Error("accepted a longer entry, or another key's")
	}
}

func TestDefaultFolderIsPrivate(t *testing.T) {
	need(t, host)
	w := newWorld(t)
	t.Setenv("GOCCL_CACHE_DIR", "")
	t.Setenv("XDG_CACHE_HOME", w.cache)
	w.cache = filepath.Join(w.cache, "goccl")
	mustBuild(t, host, sample("k"))
	for path, want := range map[string]os.FileMode{w.cache: 0o700, w.entries(t, 1)[0]: 0o600} {
		if got := must(os.Stat(path)).Mode().Perm(); got != want {
			t.Errorf("%s has mode %#o, want %#o", path, got, want)
		}
	}
}

func TestCacheCanBeCarried(t *testing.T) {
	w := newWorld(t)
	w.watchCXX(t)
	want := fingerprint(mustBuild(t, host, sample("k")))
	check(t, os.Rename(w.cache, w.cache+"2"))
	if got := startChild(t, "k", "GOCCL_CACHE_DIR="+w.cache+"2").wait(t); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	w.wantRuns(t, 1)
}

func TestUntrustedCodeIsNotLoaded(t *testing.T) {
	type spoiler func(path string) error
	cases := map[string]spoiler{
		"group-writable": func(path string) error { return os.Chmod(path, 0o720) },
		"world-writable": func(path string) error { return os.Chmod(path, 0o702) },
	}
	if os.Geteuid() == 0 { // nobody else can give a file away
		cases["another user's"] = func(path string) error { return os.Chown(path, nobody, nobody) }
	}
	for name, spoil := range cases {
		for _, what := range []string{"folder", "entry"} {
			t.Run(name+" "+what, func(t *testing.T) {
				w := newWorld(t)
				w.watchCXX(t)
				mustBuild(t, host, sample("k"))
				path, runs := w.cache, 3
				if what == "entry" {
					path, runs = w.entries(t, 1)[0], 2 // it is replaced with a private one
				}
				check(t, spoil(path))
				for range 2 {
					forget()
					mustBuild(t, host, sample("k"))
				}
				w.wantRuns(t, runs)
				w.wantWarnings(t, 1)
				if !strings.Contains(w.log.String(), path) {
					t.Errorf("the warning does not name %s: %s", path, &w.log)
				}
			})
		}
	}
}

func TestUnusableFolder(t *testing.T) {
	w := newWorld(t)
	w.watchCXX(t)
	check(t, os.WriteFile(w.cache, nil, 0o600))
	for _, name := range []string{"a", "b", "a"} {
		mustBuild(t, host, sample(name))
	}
	w.wantRuns(t, 2)
	w.wantWarnings(t, 1)
}

// Modes do not bind root, so the children give up its rights.
func TestReadOnlyCache(t *testing.T) {
	w := newWorld(t)
	w.watchCXX(t)
	want := fingerprint(mustBuild(t, host, sample("hit")))
	before := w.entries(t, 1)
	for path, mode := range map[string]os.FileMode{
		filepath.Dir(w.dir): 0o755, w.dir: 0o755, os.Getenv("CXX"): 0o755, w.tmp: 0o777, filepath.Join(w.dir, "runs"): 0o666,
		w.cache: 0o555, before[0]: 0o444,
	} {
		check(t, os.Chmod(path, mode))
	}
	defer os.Chmod(w.cache, 0o700) //nolint:errcheck // a failure shows when the folder is removed

	if got := startChild(t, "hit", "JIT_TEST_UNPRIVILEGED=1").wait(t); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	w.wantRuns(t, 1)
	miss := startChild(t, "miss", "JIT_TEST_UNPRIVILEGED=1")
	miss.wait(t)
	w.wantRuns(t, 2)
	if miss.stderr.Len() > 0 || !slices.Equal(w.entries(t, 1), before) {
		t.Errorf("a miss must pass quietly and change nothing: %s", &miss.stderr)
	}
}
