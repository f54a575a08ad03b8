package jit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// hostCompiler builds shared objects with the machine's C++ compiler.
type hostCompiler struct {
	cxx   *cxx
	arch  string
	flags []string
	cpu   string // set if the output depends on this machine's CPU
}

func newHostCompiler(ctx context.Context, arch string) (compiler, error) {
	found, err := findCXX(ctx)
	if err != nil {
		return nil, err
	}
	c := &hostCompiler{cxx: found, arch: cmp.Or(arch, os.Getenv("GOCCL_HOST_ARCH"), "native")}
	c.flags = []string{
		"-std=c++17", "-O3", "-fPIC", "-shared", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
		"-fno-strict-aliasing", "-fno-trapping-math", "-ffp-contract=off", "-Wno-psabi", "-march=" + c.arch,
	}
	if runtime.GOARCH == "amd64" {
		c.flags = append(c.flags, "-mprefer-vector-width=512")
	}
	if found.gcc {
		c.flags = append(c.flags, "-fno-gnu-unique") // an object with unique symbols never unloads
	}
	if strings.Contains(c.arch, "native") || strings.Contains(found.String(), "=native") {
		if c.cpu, err = thisCPU(); err != nil {
			return nil, fmt.Errorf("cannot tell which CPU -march=native means: %w; set GOCCL_HOST_ARCH", err)
		}
	}
	return c, nil
}

func (c *hostCompiler) identity() []string {
	return slices.Concat([]string{runtime.GOARCH, c.cxx.version, c.cpu}, c.cxx.command[1:], c.flags)
}

// The compiler runs in the scratch folder's "run", and is given relative paths so that neither its
// messages nor its output name that folder.
const (
	includeDir = "../include/"
	unitFile   = "../goccl-unit.cpp"
	objectFile = "../goccl-unit.so"
)

func (c *hostCompiler) compile(ctx context.Context, u *unit) (*object, error) {
	s, err := newScratch()
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a writable folder", err)
	}
	defer s.remove()
	run := filepath.Join(s.path, "run")
	text, symbols := hostUnit(u)
	if err := writeInputs(run, u, text); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}

	cmd := c.cxx.cmd(ctx, slices.Concat(c.flags, u.defines, []string{"-I" + includeDir, "-o", objectFile, unitFile})...)
	cmd.Dir = run
	cmd.Env = append(cmd.Env, "TMPDIR="+s.path, "PWD="+run)
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, c.explain(u, err, strings.NewReplacer(includeDir, "", unitFile, "<generated>").Replace(string(out)))
	}
	code, err := os.ReadFile(filepath.Join(run, objectFile))
	if err != nil {
		return nil, fmt.Errorf("%s made no output: %w", c.cxx, err)
	}
	return &object{code, symbols}, nil
}

// explain tells a fault in the source from a compiler that could not do its work.
func (c *hostCompiler) explain(u *unit, err error, log string) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() || strings.TrimSpace(log) == "" {
		return fmt.Errorf("%s: %w", c.cxx, withLog(err, log))
	}
	e := newCompileError(u, log)
	if e.File == "" && strings.Contains(e.Message, c.arch) {
		return fmt.Errorf("%w; set GOCCL_HOST_ARCH, or the target's Arch, to a -march value that %s knows", e, c.cxx)
	}
	return e
}

// hostUnit returns the text to compile and the symbols that it exports. A change to what it
// generates needs a new entryFormat.
func hostUnit(u *unit) (text string, symbols map[string]string) {
	var b strings.Builder
	// The blank line ends a source whose last line is continued.
	fmt.Fprintf(&b, "#include <goccl/host.h>\n#line 1 \"%s\"\n%s\n\n#line 1 \"%s\"\n",
		u.name, strings.TrimPrefix(u.text, "\ufeff"), kernelsFile)
	symbols = map[string]string{}
	for i, kernel := range u.kernels {
		symbols[kernel] = fmt.Sprintf("goccl_kernel_%d", i)
		fmt.Fprintf(&b, "GOCCL_HOST_EXPORT(%s, %s)\n", symbols[kernel], kernel)
	}
	return b.String(), symbols
}

func writeInputs(run string, u *unit, text string) error {
	if err := os.Mkdir(run, 0o700); err != nil {
		return err
	}
	for name, header := range u.headers() {
		if err := writeFile(filepath.Join(run, includeDir, name), header); err != nil {
			return err
		}
	}
	if filepath.IsLocal(u.name) {
		_ = writeFile(filepath.Join(run, u.name), u.text) // only so that g++ can quote its lines
	}
	return writeFile(filepath.Join(run, unitFile), text)
}

func writeFile(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o600)
}
