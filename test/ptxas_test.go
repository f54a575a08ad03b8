package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/experts"
	"github.com/goccl/goccl/fused"
	"github.com/goccl/goccl/internal/testing/testenv"
	"github.com/goccl/goccl/jit"
)

// Where a branch shows that x equals a constant, CUDA 13.0's ptxas takes ~x & y for x & y, and likewise with
// | and ^. The source need have no ~: (x - 1) % 2 becomes one. So no kernel may invert a register that is known in this way.
func TestNoKernelInvertsAKnownValue(t *testing.T) {
	for comparison, want := range map[string]int{"ne": 1, "eq": 0, "lt": 0} {
		ptx := "setp." + comparison + ".s32 %p1, %r1, 1;\n@%p1 bra $end;\nnot.b32 %r2, %r1;\n$end:\nnot.b32 %r3, %r1;\n"
		if got := knownInversions(ptx); len(got) != want {
			t.Errorf("after setp.%s the search found %q; want %d", comparison, got, want)
		}
	}

	needNVRTC(t)
	target := device.Target{Kind: device.CUDA, Arch: "sm_90"}
	collectives, sizes := []algorithms.Collective{experts.CombineCollective}, []int{2}
	if testenv.LevelOf(t) >= testenv.Long {
		collectives = append(collectives, experts.DispatchCollective, experts.AllToAllCollective, fused.RMSNormCollective, fused.QuantizedCollective)
		for c := range algorithms.Barrier + 1 {
			collectives = append(collectives, c)
		}
		sizes = append(sizes, 8)
	}
	for _, collective := range collectives {
		for _, a := range algorithms.All(collective) {
			for _, ranks := range sizes {
				t.Run(fmt.Sprintf("%v/%s/%d", collective, a.Name(), ranks), func(t *testing.T) {
					t.Parallel()
					ptx, err := jit.PTX(t.Context(), target, a.(algorithms.Sourcer).Source(algorithms.Kind{Type: algorithms.BFloat16}, target, ranks))
					if err != nil {
						t.Fatal(err)
					}
					if got := knownInversions(ptx); got != nil {
						t.Errorf("ptxas may drop %q; write the constant in place of the value", got)
					}
				})
			}
		}
	}
}

var (
	ptxStatement = regexp.MustCompile(`(?m)^\s*(?:(\$\w+):|(?:@(!?)(%\w+)\s+)?([a-z][\w.]*)\s*([^;\n]*);)`)
	ptxOperand   = regexp.MustCompile(`[%$]?-?\w+`)
)

// knownInversions lists the instructions that invert a register which, on every path to them, has been found equal to a constant.
func knownInversions(ptx string) (found []string) {
	for _, function := range regexp.MustCompile(`\.(?:entry|func)\b`).Split(ptx, -1) {
		statements, atLabel := ptxStatement.FindAllStringSubmatch(function, -1), map[string][]string{}
		var inversions []string
		for changed := true; changed; {
			changed, inversions = false, nil
			reach := func(label string, known []string) {
				before, seen := atLabel[label]
				if seen {
					known = slices.DeleteFunc(slices.Clone(before), func(x string) bool { return !slices.Contains(known, x) })
				}
				atLabel[label], changed = known, changed || !seen || len(known) < len(before)
			}
			var known []string
			shows := map[string][]string{} // by "%p" or "!%p", the registers that it shows to be constants
			live := true
			for _, s := range statements {
				label, guard, op, operands := s[1], s[2]+s[3], s[4], ptxOperand.FindAllString(s[5], -1)
				switch {
				case label != "":
					if live {
						reach(label, known)
					}
					known, live = atLabel[label]
				case !live:
				case strings.HasPrefix(op, "bra"):
					reach(operands[0], slices.Concat(known, shows[guard]))
					known, live = slices.Concat(known, shows[strings.TrimPrefix("!"+guard, "!!")]), guard != ""
				case op == "ret" || op == "exit":
					live = guard != ""
				case len(operands) > 1 && !strings.HasPrefix(op, "st."):
					to, from, last := operands[0], operands[1], operands[len(operands)-1]
					if (strings.HasPrefix(op, "not.b") || strings.HasPrefix(op, "xor.b") && last == "-1") && slices.Contains(slices.Concat(known, shows[guard]), from) {
						inversions = append(inversions, strings.TrimSpace(s[0]))
					}
					known = slices.DeleteFunc(slices.Clone(known), func(x string) bool { return x == to })
					switch constant := !strings.HasPrefix(last, "%"); {
					case strings.HasPrefix(op, "setp.eq") && constant:
						shows[to] = []string{from}
					case strings.HasPrefix(op, "setp.ne") && constant:
						shows["!"+to] = []string{from}
					case op == "and.pred":
						shows[to] = slices.Concat(shows[from], shows[last])
					case op == "or.pred":
						shows["!"+to] = slices.Concat(shows["!"+from], shows["!"+last])
					case op == "not.pred":
						shows[to], shows["!"+to] = shows["!"+from], shows[from]
					}
				}
			}
		}
		found = append(found, inversions...)
	}
	return found
}
