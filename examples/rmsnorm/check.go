package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/goccl/goccl"
)

// checkedCalls follow each other with no wait, and each adds the partials again.
const checkedCalls = 2

// problem is one rank's inputs and the right outputs.
type problem struct {
	tokens                    int
	partial, residual, weight []goccl.BFloat16
	wantResidual, wantOut     []float64
}

// draw returns small whole numbers, so that sums are exact. Neighbouring rows differ in size.
func draw(stream, tokens int) []float64 {
	random, values := rand.New(rand.NewPCG(uint64(tokens), uint64(stream))), make([]float64, tokens*hidden)
	for i := range values {
		values[i] = float64((random.IntN(15) - 7) << (i / hidden % 5))
	}
	return values
}

func narrow(values []float64) []goccl.BFloat16 {
	out := make([]goccl.BFloat16, len(values))
	for i, x := range values {
		out[i] = goccl.NewBFloat16(float32(x))
	}
	return out
}

func newProblem(c *goccl.Comm, tokens int) *problem {
	residual, weight := draw(-1, tokens), draw(-2, 1)
	for i := range weight {
		weight[i] = 1 + weight[i]/16
	}
	p := &problem{tokens: tokens, partial: narrow(draw(c.Rank(), tokens)), residual: narrow(residual), weight: narrow(weight), wantResidual: residual}
	for rank := range c.Size() {
		for i, x := range draw(rank, tokens) {
			residual[i] += checkedCalls * x
		}
	}
	for token := range tokens {
		row, squares := residual[token*hidden:][:hidden], 0.0
		for _, x := range row {
			squares += x * x
		}
		scale := 1 / math.Sqrt(squares/hidden+1e-6)
		for i, x := range row {
			p.wantOut = append(p.wantOut, x*scale*weight[i])
		}
	}
	return p
}

// check computes the problem in one way, and compares the results.
func (l *layer) check(way int, p *problem) error {
	n := p.tokens * hidden
	residual, out := l.residual.Slice(0, n), l.out.Slice(0, n)
	err := cmp.Or(l.partial.Slice(0, n).CopyFrom(p.partial), residual.CopyFrom(p.residual), l.weight.CopyFrom(p.weight),
		out.CopyFrom(make([]goccl.BFloat16, n)))
	for i := 0; i < checkedCalls && err == nil; i++ {
		err = l.queue(way, p.tokens)
	}
	if err != nil {
		return err
	}
	const oneRounding = 0x1p-8 + 1e-5
	return cmp.Or(compare("residual", residual, p.wantResidual, 0), compare("out", out, p.wantOut, oneRounding))
}

func compare(name string, b *buffer, want []float64, tolerance float64) error {
	got := make([]goccl.BFloat16, len(want))
	if err := b.CopyTo(got); err != nil {
		return err
	}
	for i := range got {
		if right := math.Abs(float64(got[i].Float32())-want[i]) <= tolerance*math.Abs(want[i]); !right { // so that NaN is wrong
			return fmt.Errorf("%s[%d][%d] is %g, want %g", name, i/hidden, i%hidden, got[i].Float32(), want[i])
		}
	}
	return nil
}
