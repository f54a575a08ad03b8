package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
)

// Auto stands for the automatic choice of algorithm.
const Auto = "auto"

// element is a type under nccl-tests' name.
type element struct {
	name  string
	typ   algorithms.Type
	exact int // every whole number up to this is held exactly
	alloc func(context.Context, *goccl.Comm, Memory, int) (buffers, error)
	// These serve defined collectives.
	allocOne func(c *goccl.Comm, memory Memory, room, length int) (goccl.AnyBuffer, func() error, error)
	call     func(*goccl.Comm, algorithms.Collective, goccl.Args, ...goccl.Option) error
}

func elementOf[T goccl.Element](name string, exact int) element {
	return element{name, goccl.TypeOf[T](), exact, newBuffers[T], allocOne[T], goccl.Call[T]}
}

func elementFor(t algorithms.Type) element {
	return elements[slices.IndexFunc(elements, func(e element) bool { return e.typ == t })]
}

var bytesElement = elementOf[uint8]("uint8", 127)

var elements = []element{
	elementOf[int8]("int8", 127),
	bytesElement,
	elementOf[int32]("int32", 1<<24),
	elementOf[uint32]("uint32", 1<<24),
	elementOf[int64]("int64", 1<<24),
	elementOf[uint64]("uint64", 1<<24),
	elementOf[goccl.Float16]("half", 2048),
	elementOf[float32]("float", 1<<24),
	elementOf[float64]("double", 1<<24),
	elementOf[goccl.BFloat16]("bfloat16", 256),
	elementOf[goccl.Float8E4M3]("f8e4m3", 16),
	elementOf[goccl.Float8E5M2]("f8e5m2", 8),
}

var ops = []goccl.Op{goccl.Sum, goccl.Prod, goccl.Max, goccl.Min, goccl.Avg}

func opName(op goccl.Op) string { return strings.ToLower(op.String()) }

func namesOf[T any](list []T, name func(T) string) []string {
	names := make([]string, len(list))
	for i, item := range list {
		names[i] = name(item)
	}
	return names
}

// TypeNames lists the element types.
func TypeNames() []string { return namesOf(elements, func(e element) string { return e.name }) }

// OpNames lists the ops.
func OpNames() []string { return namesOf(ops, opName) }

// AlgorithmNames lists the automatic choice and the collective's algorithms.
func (c *Collective) AlgorithmNames() []string {
	if c.ID.Definition().Pairwise { // its one algorithm has no name
		return []string{Auto}
	}
	return append([]string{Auto}, namesOf(algorithms.All(c.ID), algorithms.Algorithm.Name)...)
}

// Kinds returns each of the named types with each of the named ops.
func Kinds(typeNames, opNames []string) (kinds []algorithms.Kind, err error) {
	types, typeErr := Choose("type", elements, TypeNames(), typeNames)
	chosenOps, opErr := Choose("op", ops, OpNames(), opNames)
	for _, e := range types {
		for _, op := range chosenOps {
			kinds = append(kinds, algorithms.Kind{Type: e.typ, Op: op})
		}
	}
	return kinds, cmp.Or(typeErr, opErr)
}

// Choose returns the items whose names are asked for. Several may share a name, and "all" asks for
// every one.
func Choose[T any](what string, items []T, names, asked []string) (chosen []T, err error) {
	if len(asked) == 0 {
		asked = []string{""}
	}
	for _, name := range asked {
		if name != "all" && !slices.Contains(names, name) {
			return nil, fmt.Errorf("unknown %s %q; use %s or all", what, name, strings.Join(distinct(names), ", "))
		}
		for i, item := range items {
			if name == names[i] || name == "all" {
				chosen = append(chosen, item)
			}
		}
	}
	return chosen, nil
}

func distinct(names []string) (once []string) {
	for _, name := range names {
		if !slices.Contains(once, name) {
			once = append(once, name)
		}
	}
	return once
}
