package bench

import (
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/jit"
)

// Sources returns the kernels that benchmarks of these kinds need beside the collectives' own.
func Sources(kinds []algorithms.Kind) []jit.Source {
	sources := []jit.Source{emptySource, channelsSource()}
	for _, e := range elements {
		if e.typ == bytesElement.typ || slices.ContainsFunc(kinds, func(k algorithms.Kind) bool { return k.Type == e.typ }) {
			sources = append(sources, patternSource(e.typ))
		}
	}
	return sources
}
