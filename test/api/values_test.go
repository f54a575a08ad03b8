package api

import (
	"github.com/goccl/goccl"
	"github.com/goccl/goccl/internal/testing/ranktest"
)

func generated[T any](n int, value func(i int) T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = value(i)
	}
	return values
}

// holding returns a new symmetric buffer.
func holding[T goccl.Element](r *ranktest.Rank, values []T) *goccl.Buffer[T] {
	b, err := goccl.Alloc[T](r.Comm, len(values))
	r.OK(err)
	r.OK(b.CopyFrom(values))
	return b
}

func contents[T goccl.Element](r *ranktest.Rank, b *goccl.Buffer[T]) []T {
	values := make([]T, b.Len())
	r.OK(b.CopyTo(values))
	return values
}

func expect[T goccl.Element](r *ranktest.Rank, what string, b *goccl.Buffer[T], value func(i int) T) {
	for i, got := range contents(r, b) {
		if want := value(i); got != want {
			r.Fatalf("%s: element %d of %d is %v, want %v", what, i, b.Len(), got, want)
		}
	}
}
