package tuning_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/tuning"
)

var sample = tuning.File{Version: 1, Tables: []tuning.Table{{
	Key: tuning.Key{Device: "NVIDIA H100 80GB HBM3", Ranks: 8, Nodes: 1, Sharers: 1},
	Results: []tuning.Result{
		{Collective: "allreduce", Bytes: 1024, Symmetric: true, Algorithm: "oneshot", Microseconds: 3.5},
		{Collective: "allreduce", Bytes: 1 << 20, Algorithm: "allpairs", Tuning: algorithms.Tuning{Blocks: 16, Threads: 512, ReadOnly: true, Depth: 2, Width: 4}, Microseconds: 20},
	},
}}}

var gathering = tuning.Result{Collective: "allgather", Bytes: 4096, Algorithm: "mesh", Tuning: algorithms.Tuning{Blocks: 2}, Microseconds: 7}

var sample2 = tuning.File{Version: 2, Tables: []tuning.Table{{
	Key: sample.Tables[0].Key, Results: append(slices.Clone(sample.Tables[0].Results), gathering),
}}}

// The files in testdata stand for what users have stored. They must never change.
func TestEveryVersionLoadsHoweverItWasSaved(t *testing.T) {
	for path, want := range map[string]tuning.File{"testdata/version1.json": sample, "testdata/version2.json": sample2} {
		plain, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		windows := bytes.ReplaceAll(plain, []byte("\n"), []byte("\r\n"))
		little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(windows)
		big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes(windows)
		for name, text := range map[string][]byte{
			"plain": plain, "CRLF": windows, "BOM": append([]byte("\ufeff"), windows...), "UTF-16LE": little, "UTF-16BE": big,
			"capitals": []byte(strings.NewReplacer("collective", "Collective", "allgather", "AllGather ").Replace(string(plain))),
		} {
			if f, err := tuning.Read(bytes.NewReader(text)); err != nil || !reflect.DeepEqual(*f, want) {
				t.Errorf("%s, %s: got %+v, %v", path, name, f, err)
			}
		}
	}
}

func TestAVersion1FileMovesOnOnlyWhenItMust(t *testing.T) {
	f, err := tuning.Load("testdata/version1.json")
	if err != nil {
		t.Fatal(err)
	}
	path, table := filepath.Join(t.TempDir(), "tuning.json"), sample.Tables[0]
	update := func(results ...tuning.Result) {
		t.Helper()
		f.Put(tuning.Table{Key: table.Key, Results: results})
		if err = f.Save(path); err == nil {
			f, err = tuning.Load(path)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if update(table.Results...); !reflect.DeepEqual(*f, sample) {
		t.Errorf("with all-reduce tuned again, it is %+v", f)
	}
	update(tuning.Result{Collective: "allgather", Bytes: 8, Algorithm: "outdated", Microseconds: 1})
	if update(gathering); !reflect.DeepEqual(*f, sample2) {
		t.Errorf("with all-gather tuned twice, it is %+v", f)
	}
}

func TestSaveKeepsOtherTables(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "tuning.json")
	if _, err := tuning.Load(path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gave %v", err)
	}
	var f tuning.File
	other := tuning.Table{Key: tuning.Key{Device: "other"}}
	f.Put(tuning.Table{Key: sample.Tables[0].Key})
	f.Put(other)
	f.Put(sample.Tables[0])
	if err := f.Save(path); err != nil {
		t.Fatal(err)
	}
	got, err := tuning.Load(path)
	if err != nil || !reflect.DeepEqual(got.Tables, []tuning.Table{sample.Tables[0], other}) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	const numbers = `"bytes": 8, "algorithm": "mesh", "microseconds": 1`
	for text, want := range map[string]string{
		"":                                     "damaged",
		"{\n\"version\": 1,\n\"tables\": [{":   "damaged at line 3",
		"{\"version\": 1,\n\"tables\": \"x\"}": "damaged at line 2",
		`{"tables": []}`:                       "no version",
		`{"version": 3, "tables": "x"}`:        "version 3",
		`{"version": 1, "tables": [{"results": [{"bytes": -1}]}]}`: "result 1 of table 1",

		`{"version": 2, "tables": [{"results": [{` + numbers + `}]}]}`:                         `needs a "collective"`,
		`{"version": 1, "tables": [{"results": [{"collective": "reduce", ` + numbers + `}]}]}`: `set "version" to 2`,
	} {
		if _, err := tuning.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, path := range []string{"testdata/version1.json", "testdata/version2.json"} {
		text, _ := os.ReadFile(path)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if file, err := tuning.Read(bytes.NewReader(text)); err == nil && (file.Version < 1 || file.Version > tuning.Version) {
			t.Errorf("accepted version %d", file.Version)
		}
	})
}
