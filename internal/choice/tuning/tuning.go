// Package tuning reads and writes the file in which goccl tune keeps its results, and from which
// goccl.Init takes its choice of algorithms.
package tuning

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/base/jsonfile"
	"github.com/goccl/goccl/internal/base/limits"
	"github.com/goccl/goccl/internal/base/wholefile"
)

// Version is the latest format. Load reads it and every earlier one. Version 2 gave each result a
// collective, which a reader of version 1 would overlook, and so take the result for all-reduce's.
const Version = 2

// allReduce is the only collective of version 1.
const allReduce = "allreduce"

const maxFileBytes = 16 << 20

// File holds a table for each kind of job that was tuned.
type File struct {
	Version int     `json:"version"`
	Tables  []Table `json:"tables"`
}

// Key is a kind of job.
type Key struct {
	Device  string `json:"device"` // the product's name
	Ranks   int    `json:"ranks"`
	Nodes   int    `json:"nodes"`
	Sharers int    `json:"ranksPerDevice"`
}

// KeyOf returns a group's kind of job, the same on every rank.
func KeyOf(g *channel.Group) Key {
	return Key{g.Endpoint().Device(0).Name, g.Size(), len(g.Topology().Nodes), g.Sharers()}
}

// Table holds the results for one kind of job.
type Table struct {
	Key
	Results []Result `json:"results"`
}

// Result is an algorithm's best tuning at one size.
type Result struct {
	// Collective is a Definition's Command. Its number would differ from process to process.
	Collective string `json:"collective"`
	// Bytes is the size of a standard collective's longer buffer, and of a defined one's Count.
	Bytes        int               `json:"bytes"`
	Symmetric    bool              `json:"symmetric"`
	Algorithm    string            `json:"algorithm"`
	Tuning       algorithms.Tuning `json:"tuning"`
	Microseconds float64           `json:"microseconds"`
}

// DefaultPath returns GOCCL_TUNING_FILE, or else goccl/tuning.json in the user's configuration
// folder. It is empty if the variable is "off" or there is no such folder.
func DefaultPath() string {
	if path := os.Getenv("GOCCL_TUNING_FILE"); path == "off" {
		return ""
	} else if path != "" {
		return path
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "goccl", "tuning.json")
}

// Load reads a file. If there is none, the error matches fs.ErrNotExist.
func Load(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("tuning file: %w", limits.WithCure(err, "make it with goccl tune, or correct GOCCL_TUNING_FILE"))
	}
	defer file.Close()
	f, err := Read(file)
	if err != nil {
		return nil, fmt.Errorf("tuning file %s: %w", path, err)
	}
	return f, nil
}

// Read parses a file in UTF-8 or, after a byte order mark, UTF-16.
func Read(r io.Reader) (*File, error) {
	const cure = "remove it and run goccl tune again"
	text, err := jsonfile.Text(r, maxFileBytes)
	if errors.Is(err, jsonfile.ErrTooLarge) {
		return nil, fmt.Errorf("it is over %d MiB; %s", maxFileBytes>>20, cure)
	} else if err != nil {
		return nil, err
	}
	// The version comes first: a newer one may give the other fields new types.
	var head struct{ Version int }
	if err := json.Unmarshal(text, &head); err != nil {
		return nil, fmt.Errorf("it is damaged%s: %w; %s", jsonfile.AtLine(text, err), err, cure)
	}
	if head.Version > Version {
		return nil, fmt.Errorf("it has version %d, and this goccl reads up to %d; upgrade goccl, or %s", head.Version, Version, cure)
	}
	f := new(File)
	if err = json.Unmarshal(text, f); err == nil {
		f.nameCollectives()
		err = f.check()
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged%s: %w; %s", jsonfile.AtLine(text, err), err, cure)
	}
	if least := f.leastVersion(); f.Version < least {
		return nil, fmt.Errorf(`it has results for other collectives than all-reduce, which version %d cannot hold; set "version" to %d, and give each result a "collective"`,
			f.Version, least)
	}
	return f, nil
}

// nameCollectives spells out what version 1 leaves unsaid, and puts names in a Command's case.
func (f *File) nameCollectives() {
	for _, table := range f.Tables {
		for i := range table.Results {
			r := &table.Results[i]
			if r.Collective = strings.ToLower(strings.TrimSpace(r.Collective)); r.Collective == "" && f.Version == 1 {
				r.Collective = allReduce
			}
		}
	}
}

// leastVersion returns the earliest format whose readers understand all of the file.
func (f *File) leastVersion() int {
	for _, table := range f.Tables {
		if slices.ContainsFunc(table.Results, func(r Result) bool { return r.Collective != allReduce }) {
			return 2
		}
	}
	return 1
}

func (f *File) check() error {
	if f.Version < 1 {
		return errors.New("it has no version")
	}
	for i, table := range f.Tables {
		for j, r := range table.Results {
			t := r.Tuning
			if r.Bytes <= 0 || r.Algorithm == "" || r.Microseconds <= 0 || min(t.Blocks, t.Threads, t.Depth, t.Width) < 0 {
				return fmt.Errorf("result %d of table %d needs an algorithm, and numbers above 0", j+1, i+1)
			}
			if r.Collective == "" {
				return fmt.Errorf(`result %d of table %d needs a "collective", such as %q`, j+1, i+1, allReduce)
			}
		}
	}
	return nil
}

// Find returns the table for a kind of job, or nil.
func (f *File) Find(key Key) *Table {
	if i := slices.IndexFunc(f.Tables, func(t Table) bool { return t.Key == key }); i >= 0 {
		return &f.Tables[i]
	}
	return nil
}

// Put adds a table's results, in place of those that its kind of job had for the same collectives.
func (f *File) Put(table Table) {
	old := f.Find(table.Key)
	if old == nil {
		f.Tables = append(f.Tables, table)
		return
	}
	replaced := map[string]bool{}
	for _, r := range table.Results {
		replaced[r.Collective] = true
	}
	old.Results = append(slices.DeleteFunc(old.Results, func(r Result) bool { return replaced[r.Collective] }), table.Results...)
}

// Save writes the file, making its folder if need be. Readers see the old file or the new one, whole.
// It sets the earliest version that will do, so that earlier releases can share the file for as long as possible.
func (f *File) Save(path string) error {
	f.Version = f.leastVersion()
	err := f.check()
	if err == nil {
		err = replace(path, f)
	}
	if err != nil {
		return fmt.Errorf("saving tuning file %s: %w", path, err)
	}
	return nil
}

func replace(path string, f *File) error {
	text, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return wholefile.Replace(path, append(text, '\n'))
}
