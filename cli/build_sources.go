package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/sendrecv"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/bench"
	"github.com/goccl/goccl/jit"
)

const mostNodeRanks = 64

// These stand beside the collectives, for kernels that are in no registry.
const (
	pointToPoint = "sendrecv" // those of Send and Recv
	benchmarks   = "bench"    // those with which bench and tune fill, check and measure
)

func buildable() []string { return append(collectiveNames(), pointToPoint, benchmarks) }

// selection says which of the registry's kernels to build.
type selection struct {
	types, ops, collectives, algorithms []string
	nodeRanks                           []int
}

// sources returns each distinct source once. Many do not depend on the op or on the node's size.
func (s *selection) sources(target device.Target) ([]jit.Source, error) {
	collectives, err := named("collective", buildable(), func(name string) string { return name }, s.collectives)
	if err != nil {
		return nil, err
	}
	chosen, err := s.sourcers(collectives)
	if err != nil {
		return nil, err
	}
	kinds, err := s.kinds()
	if err != nil {
		return nil, err
	}
	var sources []jit.Source
	if slices.Contains(collectives, pointToPoint) {
		sources = append(sources, sendrecv.Source())
	}
	if slices.Contains(collectives, benchmarks) {
		sources = append(sources, bench.Sources(kinds)...)
	}
	seen := map[string]bool{}
	for _, ranks := range s.nodeRanks {
		if ranks < 1 || ranks > mostNodeRanks {
			return nil, fmt.Errorf("--node-ranks has %d; use 1 to %d", ranks, mostNodeRanks)
		}
		for _, a := range chosen {
			for _, kind := range kinds {
				if a.Collective() == algorithms.Barrier {
					kind = algorithms.Kind{}
				} else if !a.Collective().Reduces() {
					kind.Op = algorithms.Sum
				}
				src := a.Source(kind, target, ranks)
				if id := fmt.Sprint(describeSource(src), src.Kernels, src.Text); !seen[id] {
					seen[id], sources = true, append(sources, src)
				}
			}
		}
	}
	return sources, nil
}

type sourcer interface {
	algorithms.Algorithm
	algorithms.Sourcer
}

func (s *selection) sourcers(collectives []string) ([]sourcer, error) {
	var all []sourcer
	for collective := range algorithms.Barrier + 1 {
		for _, a := range algorithms.All(collective) {
			if a, ok := a.(sourcer); ok {
				all = append(all, a)
			}
		}
	}
	chosen, err := named("algorithm", all, sourcer.Name, s.algorithms)
	return slices.DeleteFunc(chosen, func(a sourcer) bool { return !slices.Contains(collectives, collectiveNames()[a.Collective()]) }), err
}

// ncclNames are the names that goccl bench has for types, where they are not Go's.
var ncclNames = map[algorithms.Type]string{algorithms.Float16: "half", algorithms.Float32: "float", algorithms.Float64: "double"}

func (s *selection) kinds() (kinds []algorithms.Kind, err error) {
	types, err := named("type", upTo(algorithms.BFloat16), func(t algorithms.Type) string {
		return cmp.Or(ncclNames[t], t.String())
	}, s.types)
	if err != nil {
		return nil, err
	}
	ops, err := named("op", upTo(algorithms.Avg), func(op algorithms.Op) string { return strings.ToLower(op.String()) }, s.ops)
	for _, t := range types {
		for _, op := range ops {
			kinds = append(kinds, algorithms.Kind{Type: t, Op: op})
		}
	}
	return kinds, err
}

func upTo[T ~uint8](last T) (all []T) {
	for value := range last + 1 {
		all = append(all, value)
	}
	return all
}

// named returns the items that are asked for. Several may share a name.
func named[T any](what string, items []T, name func(T) string, asked []string) (chosen []T, err error) {
	known := map[string]bool{}
	for _, item := range items {
		known[name(item)] = true
		if slices.Contains(asked, name(item)) || slices.Contains(asked, "all") {
			chosen = append(chosen, item)
		}
	}
	if len(asked) == 0 {
		asked = []string{""}
	}
	for _, name := range asked {
		if name != "all" && !known[name] {
			return nil, fmt.Errorf("unknown %s %q; use %s or all", what, name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	}
	return chosen, nil
}

func describeSource(src jit.Source) string {
	text := src.Name
	for _, name := range slices.Sorted(maps.Keys(src.Defines)) {
		text += fmt.Sprintf(" -D%s=%s", name, src.Defines[name])
	}
	return text
}
