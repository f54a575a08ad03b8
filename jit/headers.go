package jit

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/goccl/goccl/kernels"
)

type headerSet struct {
	files map[string]string
	sum   key
}

var ownHeaders = sync.OnceValues(func() (*headerSet, error) { return readHeaders(kernels.Headers()) })

func readHeaders(fsys fs.FS) (*headerSet, error) {
	set := &headerSet{files: map[string]string{}}
	if fsys == nil {
		return set, nil
	}
	var all []string
	err := fs.WalkDir(fsys, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if !fs.ValidPath(name) {
			return fmt.Errorf("%q is not a valid name", name)
		}
		// Stat follows links. Editors leave dangling ones, which nothing could include.
		if info, err := fs.Stat(fsys, name); err != nil || !info.Mode().IsRegular() {
			return ignoreMissing(err)
		}
		text, err := fs.ReadFile(fsys, name)
		set.files[name] = string(text)
		all = append(all, name, set.files[name])
		return err
	})
	set.sum = digest(all)
	return set, err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
