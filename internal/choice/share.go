package choice

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// ShareTuning gives every rank the results in rank 0's tuning file, so that all choose alike. Call it
// inside a set-up.
func (r *rules) ShareTuning(ctx context.Context) error {
	g := r.g
	var mine []byte
	var err error
	if g.Rank() == 0 {
		mine, err = r.readResults()
	}
	if err = g.Agree(ctx, "read the tuning file", err); err != nil {
		return err
	}
	parts, err := g.Session().AllGather(ctx, mine)
	if err != nil || len(parts[0]) == 0 {
		return err
	}
	file, err := tuning.Read(bytes.NewReader(parts[0]))
	if err != nil {
		return err
	}
	if table := file.Find(tuning.KeyOf(g)); table != nil {
		for i := range table.Results {
			r.results = append(r.results, &table.Results[i])
		}
	}
	slices.SortStableFunc(r.results, func(a, b *tuning.Result) int {
		return cmp.Or(cmp.Compare(a.Bytes, b.Bytes), cmp.Compare(a.Microseconds, b.Microseconds))
	})
	return nil
}

// readResults returns a file that holds only this kind of job's table, or nothing. Trouble with a
// file that the user did not name is no reason to stop the job.
func (r *rules) readResults() ([]byte, error) {
	g := r.g
	path := cmp.Or(r.TuningFile, tuning.DefaultPath())
	if path == "" || path == "off" {
		return nil, nil
	}
	file, err := tuning.Load(path)
	if err != nil && cmp.Or(r.TuningFile, os.Getenv("GOCCL_TUNING_FILE")) != "" {
		return nil, err
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			g.Logger().Warn("using the built-in choice of algorithms", "cause", err)
		}
		return nil, nil
	}
	table := file.Find(tuning.KeyOf(g))
	g.Logger().Info("read the tuning file", "path", path, "coversThisJob", table != nil)
	if table == nil {
		r.reportMisspeltDevice(file)
		return nil, nil
	}
	for i := range table.Results {
		r.reportIfStray(&table.Results[i])
	}
	return json.Marshal(tuning.File{Version: tuning.Version, Tables: []tuning.Table{*table}})
}

// reportMisspeltDevice warns of a table that would serve this job but for its device's case or spaces.
func (r *rules) reportMisspeltDevice(file *tuning.File) {
	plain := func(key tuning.Key) tuning.Key {
		key.Device = strings.ToLower(strings.Join(strings.Fields(key.Device), ""))
		return key
	}
	mine := tuning.KeyOf(r.g)
	for _, table := range file.Tables {
		if plain(table.Key) == plain(mine) {
			r.g.Logger().Warn("passing over a table in the tuning file; spell its device as this job's", "device", table.Device, "want", mine.Device)
		}
	}
}

// reportIfStray logs a result that no call will look at.
func (r *rules) reportIfStray(result *tuning.Result) {
	all := algorithms.Collectives()
	named := func(name string) int {
		return slices.IndexFunc(all, func(c algorithms.Collective) bool { return c.Definition().Command == name })
	}
	i, meant := named(result.Collective), named(strings.NewReplacer("-", "", "_", "", " ", "").Replace(result.Collective))
	switch {
	case i < 0 && meant >= 0:
		r.passOver(result, fmt.Errorf("there is no such collective; write %q", all[meant].Definition().Command))
	case i < 0:
		if !r.warned[result.Collective] { // no warning: programs with different collectives may share a file
			r.warned[result.Collective] = true
			r.g.Logger().Info("the tuning file has a collective that this program has not defined", "collective", result.Collective)
		}
	case all[i] == algorithms.Barrier || all[i].Definition().Pairwise:
		r.passOver(result, errors.New("this collective has nothing to tune"))
	case result.Symmetric && !TellsMemoryApart(all[i]):
		r.passOver(result, errors.New(`ranks may differ in their memory here, so one result serves both kinds; set "symmetric" to false`))
	}
}
