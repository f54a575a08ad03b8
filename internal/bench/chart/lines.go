package chart

import (
	"cmp"
	"slices"
	"strings"

	"github.com/goccl/goccl/internal/bench"
)

// line is the rows that differ only in size.
type line struct {
	traits []string
	name   string
	rows   []bench.Row // by size
}

// arrange groups rows into lines. Each is named by its algorithm and by what else sets it apart;
// what all have in common is the title.
func arrange(reports []*bench.Report) (title string, lines []line) {
	for _, r := range reports {
		for _, row := range r.Rows {
			if row.Bytes <= 0 || row.OutOfPlace.Microseconds <= 0 { // not on a logarithmic axis
				continue
			}
			traits := []string{row.Label(), r.Benchmark, row.Type, row.Op, string(row.Memory) + " memory", r.Method.String(), r.Placement(), r.Device}
			i := slices.IndexFunc(lines, func(l line) bool { return slices.Equal(l.traits, traits) })
			if i < 0 {
				i, lines = len(lines), append(lines, line{traits: traits, name: traits[0]})
			}
			lines[i].rows = append(lines[i].rows, row)
		}
	}
	if len(lines) == 0 {
		return "", nil
	}
	var common []string
	for t := 1; t < len(lines[0].traits); t++ {
		if !slices.ContainsFunc(lines, func(l line) bool { return l.traits[t] != lines[0].traits[t] }) {
			common = append(common, lines[0].traits[t])
			continue
		}
		for i := range lines {
			lines[i].name += ", " + lines[i].traits[t]
		}
	}
	for _, l := range lines {
		slices.SortStableFunc(l.rows, func(a, b bench.Row) int { return cmp.Compare(a.Bytes, b.Bytes) })
	}
	return strings.Join(common, ", "), lines
}
