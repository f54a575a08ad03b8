package jit

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/goccl/goccl/internal/nvrtc"
)

// gpuCompiler builds with NVRTC.
type gpuCompiler struct {
	library *nvrtc.Library
	flags   []string
	ptx     bool
}

type nvrtcID struct {
	arch        int
	environment string
}

var (
	nvrtcs  memo[nvrtcID, *nvrtc.Library]
	gpuArch = regexp.MustCompile(`^sm_(([1-9]\d{1,2})[af]?)$`)
)

func newGPUCompiler(ctx context.Context, req request) (compiler, error) {
	m := gpuArch.FindStringSubmatch(req.target.Arch)
	if m == nil {
		return nil, fmt.Errorf(`%q is not a GPU architecture: give one such as "sm_90"`, req.target.Arch)
	}
	arch, _ := strconv.Atoi(m[2])
	library, err := nvrtcs.get(ctx, nvrtcID{arch, environment(nvrtc.Environment...)},
		func(ctx context.Context) (*nvrtc.Library, error) { return nvrtc.Find(ctx, arch) })
	if errors.Is(err, nvrtc.ErrNotFound) {
		return nil, fmt.Errorf("%w for the GPU: %w", ErrNoCompiler, err)
	}
	if err != nil {
		return nil, err
	}
	machine := "sm_"
	if req.ptx {
		machine = "compute_"
	}
	return &gpuCompiler{library: library, ptx: req.ptx, flags: []string{
		"--gpu-architecture=" + machine + m[1], "--std=c++17",
		"--ftz=false", "--prec-div=true", "--prec-sqrt=true",
		"--device-as-default-execution-space", // as on the host; generic lambdas need it
		"--no-source-include",                 // or NVRTC would look for headers in the working directory
	}}, nil
}

func (c *gpuCompiler) identity() []string {
	return append([]string{c.library.String()}, c.flags...)
}

func (c *gpuCompiler) compile(_ context.Context, u *unit) (*object, error) {
	out, err := c.library.Compile(nvrtc.Program{
		Name: u.name, Text: u.text, Headers: resolveIncludes(u.headers()), Names: u.kernels,
		Options: slices.Concat(c.flags, u.defines), PTX: c.ptx,
	})
	if e, ok := errors.AsType[*nvrtc.SourceError](err); ok {
		return nil, newCompileError(u, e.Log)
	}
	if err != nil {
		return nil, fmt.Errorf("%v (%s): %w", c.library, c.library.Path, err)
	}
	return &object{out.Code, out.Lowered}, nil
}

var quotedInclude = regexp.MustCompile(`(?m)^([ \t]*#[ \t]*include[ \t]*)"([^"\n]+)"`)

// resolveIncludes lets a header include its neighbour by a relative name, as it can on the host.
// NVRTC only compares names, so each such name is replaced with the full one.
func resolveIncludes(headers map[string]string) map[string]string {
	for name, text := range headers {
		headers[name] = quotedInclude.ReplaceAllStringFunc(text, func(line string) string {
			m := quotedInclude.FindStringSubmatch(line)
			full := path.Join(path.Dir(name), m[2])
			if _, ok := headers[full]; !ok {
				return line
			}
			return m[1] + `"` + full + `"`
		})
	}
	return headers
}
