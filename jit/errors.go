package jit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrNoCompiler is matched when a target's compiler is missing.
var ErrNoCompiler = errors.New("no compiler")

// CompileError is a compiler's refusal of a source. For a fault in the n-th name of Source.Kernels,
// File is "Source.Kernels" and Line is n.
type CompileError struct {
	File    string // where the first error is: Source.Name, or a header as it is included; may be empty
	Line    int    // from 1, or 0 if the compiler gave none
	Message string // the first error
	Log     string // all that the compiler printed
}

func (e *CompileError) Error() string {
	if e.File == "" {
		return e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// The start of an error from g++ or clang++, and from NVRTC or nvcc. Quoted source lines are indented.
var located = []*regexp.Regexp{
	regexp.MustCompile(`^(\S.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)`),
	regexp.MustCompile(`^(\S.*?)\((\d+)\): (?:catastrophic |internal )?error(?: #[\w-]+)?: (.*)`),
}

// An error with no line: from ptxas, the assembler, the linker or a bad flag.
var unlocated = regexp.MustCompile(`(?i)^(\S.*)?\b(error|fatal)\b`)

// Where each compiler's log names an entry of Source.Kernels.
var (
	kernelLine      = regexp.MustCompile(`^` + regexp.QuoteMeta(kernelsFile) + `[:(](\d+)[:)]`)
	nvrtcKernelLine = regexp.MustCompile(`Input name expression was: "(.*)"`)
)

// newCompileError picks the first error out of a log.
func newCompileError(u *unit, log string) *CompileError {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for i, line := range lines {
		for _, pattern := range located {
			if m := pattern.FindStringSubmatch(line); m != nil {
				e := &CompileError{File: m[1], Message: m[3], Log: log}
				e.Line, _ = strconv.Atoi(m[2])
				if n := kernelAtFault(u, e.File, lines[i:]); n >= 1 && n <= len(u.kernels) {
					e.File, e.Line = kernelsFile, n
					e.Message = fmt.Sprintf("%q does not name one kernel: %s", u.kernels[n-1], e.Message)
				}
				return e
			}
		}
	}
	return &CompileError{Message: lines[max(0, slices.IndexFunc(lines, unlocated.MatchString))], Log: log}
}

// kernelAtFault counts from 1 to the kernel whose name caused the error that starts lines, which
// is in file. It returns 0 for an error that lies in the source.
func kernelAtFault(u *unit, file string, lines []string) int {
	switch file {
	case "__nv_name_map":
		for _, line := range lines {
			if m := nvrtcKernelLine.FindStringSubmatch(line); m != nil {
				return 1 + slices.IndexFunc(u.kernels, func(k string) bool { return unspaced(k) == unspaced(m[1]) })
			}
		}
	case kernelsFile, "goccl/host.h": // the latter when the error is inside GOCCL_HOST_EXPORT
		for i, line := range lines {
			if i > 0 && located[0].MatchString(line) {
				break // the next error
			}
			if m := kernelLine.FindStringSubmatch(line); m != nil {
				n, _ := strconv.Atoi(m[1])
				return n
			}
		}
	}
	return 0
}

func unspaced(s string) string { return strings.Join(strings.Fields(s), "") }
