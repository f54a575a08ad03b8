package jit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrNoCompiler is matched when NVRTC, or the host's C++ compiler, is missing.
var ErrNoCompiler = errors.New("no compiler")

// CompileError is a compiler's refusal of a source.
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

// The start of an error from g++ or clang++, and from NVRTC. Quoted source lines are indented.
var located = []*regexp.Regexp{
	regexp.MustCompile(`^(\S.*?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)`),
	regexp.MustCompile(`^(\S.*?)\((\d+)\): (?:catastrophic |internal )?error(?: #[\w-]+)?: (.*)`),
}

var unlocated = regexp.MustCompile(`^(\S.*)?\b(error|fatal)\b`)

// newCompileError picks the first error out of a log, which is not blank.
func newCompileError(u *unit, log string) *CompileError {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	for _, line := range lines {
		for _, pattern := range located {
			m := pattern.FindStringSubmatch(line)
			if m == nil {
				continue
			}
			e := &CompileError{File: m[1], Message: m[3], Log: log}
			e.Line, _ = strconv.Atoi(m[2])
			if e.File == kernelsFile && e.Line >= 1 && e.Line <= len(u.kernels) {
				e.Message = fmt.Sprintf("kernel %q: %s", u.kernels[e.Line-1], e.Message)
			}
			return e
		}
	}
	// The assembler, the linker and bad flags give no line.
	return &CompileError{Message: lines[max(0, slices.IndexFunc(lines, unlocated.MatchString))], Log: log}
}
