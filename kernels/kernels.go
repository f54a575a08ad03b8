// Package kernels holds the headers that kernels are written against. They compile for the GPU
// with no toolkit headers, and for the host with any C++17 compiler. A kernel starts with
//
//	#include <goccl/goccl.h>
package kernels

import (
	"embed"
	"io/fs"
)

//go:embed include
var files embed.FS

// Headers returns the headers, named as kernels include them.
func Headers() fs.FS {
	headers, _ := fs.Sub(files, "include") // fails only for an invalid name
	return headers
}
