// Package jit compiles kernels at run time and packs their parameters. One source serves both
// kinds of device: NVRTC builds it for a GPU, and the machine's C++ compiler for the host.
//
// Results are kept in memory and on disk, under a key made from the source, the headers, the flags
// and the compiler's identity. However many goroutines and processes ask for one kernel at once,
// one of them compiles it.
//
// # Settings
//
//	GOCCL_CACHE_DIR  the cache's folder; by default goccl in the user's cache folder
//	GOCCL_NVRTC      the NVRTC library; by default it is sought in toolkit, conda and pip folders
//	GOCCL_HOST_ARCH  the -march value for a host target that names none; by default native
//	CXX              the host's compiler; by default the first of g++, c++ and clang++
package jit

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/goccl/goccl/device"
)

// Build compiles src for target, or finds it in the cache. Callers share the image and must not
// change it. A fault in the source gives a [*CompileError].
func Build(ctx context.Context, target device.Target, src Source) (*device.Image, error) {
	return build(ctx, request{target: target}, src)
}

// PTX returns the PTX that src compiles to for a GPU target.
func PTX(ctx context.Context, target device.Target, src Source) (string, error) {
	if target.Kind != device.CUDA {
		return "", fmt.Errorf("jit: PTX needs a %q target, not %q", device.CUDA, target.Kind)
	}
	image, err := build(ctx, request{target: target, ptx: true}, src)
	if err != nil {
		return "", err
	}
	return string(image.Code), nil
}

// request says what to make of a source.
type request struct {
	target device.Target
	ptx    bool
}

// compiler is a compiler together with its flags for one request.
type compiler interface {
	// identity lists all that decides the output, apart from the unit. It is the same wherever
	// that compiler is installed.
	identity() []string
	compile(ctx context.Context, u *unit) (*object, error)
}

// object is a compiler's output.
type object struct {
	code    []byte
	symbols map[string]string
}

// imageID tells images apart in memory. With the folder in it, each cache that a process is pointed
// at gets filled.
type imageID struct {
	target device.Target
	key    key
	dir    string
}

var images memo[imageID, *device.Image]

func build(ctx context.Context, req request, src Source) (*device.Image, error) {
	u, err := newUnit(src)
	if err != nil {
		return nil, fmt.Errorf("jit: %w", err)
	}
	c, err := newCompiler(ctx, req)
	if err != nil {
		return nil, fmt.Errorf("jit: %w", err)
	}
	id := imageID{req.target, u.key(c.identity()), cacheDir()}
	image, err := images.get(ctx, id, func(ctx context.Context) (*device.Image, error) {
		o, err := cached(ctx, id.dir, id.key, func() (*object, error) { return c.compile(ctx, u) })
		if err != nil {
			return nil, err
		}
		return &device.Image{Target: req.target, Code: o.code, Symbols: o.symbols}, nil
	})
	if err != nil {
		return nil, fmt.Errorf("jit: building %s for %s: %w", u.name, describe(req.target), err)
	}
	return image, nil
}

func newCompiler(ctx context.Context, req request) (compiler, error) {
	switch req.target.Kind {
	case device.CUDA:
		return newGPUCompiler(ctx, req)
	case device.Host:
		return newHostCompiler(ctx, req.target.Arch)
	}
	return nil, fmt.Errorf("unknown kind of device %q: use %q or %q", req.target.Kind, device.CUDA, device.Host)
}

func describe(target device.Target) string {
	if target.Kind == device.CUDA {
		return target.Arch
	}
	return "the host"
}

// environment joins the values of variables, so that what was worked out from them can be
// remembered until one changes.
func environment(names ...string) string {
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = os.Getenv(name)
	}
	return strings.Join(values, "\x00")
}
