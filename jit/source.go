package jit

import (
	"fmt"
	"io/fs"
)

// Source is CUDA C++ to compile.
type Source struct {
	// Name is the file name shown in the compiler's messages.
	Name string
	Text string
	// Headers optionally holds more files to include, by their paths in it. Every build reads all
	// of it. The <goccl/...> headers are always there, and cannot be replaced.
	Headers fs.FS
	// Defines holds macros, which are defined ahead of every header.
	Defines map[string]string
	// Kernels names the kernels that will be launched, as in "scale" or "vector_add<float>".
	// Naming a template's instance instantiates it.
	Kernels []string
	// Compiler optionally picks the compiler for GPUs, whatever GOCCL_COMPILER says.
	Compiler Compiler
}

// FromFS returns the source in the named file, with the rest of fsys as its headers.
func FromFS(fsys fs.FS, name string, kernels ...string) (Source, error) {
	if fsys == nil {
		return Source{}, fmt.Errorf("jit: cannot read %s from a nil file system", name)
	}
	text, err := fs.ReadFile(fsys, name)
	if err != nil {
		return Source{}, fmt.Errorf("jit: reading a source: %w", err)
	}
	return Source{Name: name, Text: string(text), Headers: fsys, Kernels: kernels}, nil
}
