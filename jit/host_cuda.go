package jit

import (
	"errors"
	"regexp"
	"strings"
)

// withEverydayCUDA builds a host unit as it is, and if that fails, again with CUDA's functions and
// types. So goccl's own kernels build quickly, and a source that defines some of them itself still builds.
func withEverydayCUDA(u *unit, build func(prelude string) ([]byte, error)) ([]byte, error) {
	code, err := build("")
	plain, ok := errors.AsType[*CompileError](err)
	if !ok {
		return code, err
	}
	var prelude strings.Builder
	for _, flag := range u.defines { // a macro such as T would spoil the headers
		name, _, _ := strings.Cut(strings.TrimPrefix(flag, "-D"), "=")
		prelude.WriteString("#undef " + name + "\n")
	}
	code, err = build(prelude.String() + "#include <goccl/host/cuda.h>\n" + u.prelude())
	full, ok := errors.AsType[*CompileError](err)
	if !ok {
		return code, err
	}
	if clash.MatchString(full.Message) && full.Message != plain.Message {
		// Either the first error is the user's to mend, or the source's own definitions must go.
		plain.Message += "; with CUDA's functions and types declared, " + full.Error()
		return nil, plain
	}
	for _, feature := range gpuOnly {
		if feature.sign.MatchString(full.Message) {
			full.Message += "; the host device lacks " + feature.name + ": " + feature.cure
			break
		}
	}
	return nil, full
}

// clash matches what g++ and clang++ say of a name that has two definitions.
var clash = regexp.MustCompile(`redefinition|ambigu|conflicting|redeclared`)

const underGuard = "put that code under #ifndef GOCCL_HOST"

// gpuOnly lists what the host lacks, by the sign that it leaves in a compiler's message.
var gpuOnly = []struct {
	sign       *regexp.Regexp
	name, cure string
}{
	{regexp.MustCompile(`cuda_(fp16|bf16|fp8)\.h|\b(__half|half2|__nv_bfloat16|__nv_fp8)`), "CUDA's short floats", "use goccl::Float16, BFloat16, Float8E4M3 or Float8E5M2"},
	{regexp.MustCompile(`cooperative_groups|\b(cub|cuda|thrust)/|cuda_\w+\.h|mma\.h`), "the CUDA toolkit's libraries", underGuard},
	{regexp.MustCompile(`__activemask`), "__activemask, which depends on how a GPU schedules lanes", "make the mask with __ballot_sync"},
	{regexp.MustCompile(`no such instruction|register name|unknown mnemonic|invalid instruction|impossible constraint|invalid (in|out)put constraint|inconsistent operand`), "inline PTX", underGuard},
	{regexp.MustCompile(`'(__\w+|tex\dD\w*|surf\dD\w*)' (was not declared|has not been declared|does not name)|undeclared identifier '(__|tex\d|surf\d)`), "this CUDA function", underGuard},
}
