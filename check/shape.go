package check

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goccl/goccl/algorithms"
)

// refusals checks that the subject refuses only what it may, by name, and harmlessly.
func refusals(t *trial) error {
	s, g := t.subject, t.Group()
	for _, kind := range s.kinds(true) {
		if s.algorithm == nil || s.accepts(g, kind) { // the automatic choice refuses only if every algorithm does
			continue
		}
		if !s.mayRefuse(g, kind) && (t.opts.MayRefuse == nil || !t.opts.MayRefuse(s.name, g, kind)) {
			return fmt.Errorf("it must run %v of %v on nodes %v, but says: %w", kind.Op, kind.Type, g.Topology().Nodes, s.refusal(g, kind))
		}
		if err := t.prepare(t.call(kind, 0, symmetricApart)); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(errors.Unwrap(err).Error(), s.name) {
			return unwanted(err, "a refusal that names %s and matches errors.ErrUnsupported", s.name)
		}
	}
	return t.Err()
}

// unwanted describes an error that is not the one wanted. It may be nil.
func unwanted(got error, format string, args ...any) error {
	if got == nil {
		got = errors.New("no error")
	}
	return fmt.Errorf("want %s; got: %w", fmt.Sprintf(format, args...), got)
}

// counts tries those around every unit that work is divided by.
func counts(t *trial) error {
	for k, kind := range t.kinds(t.opts.Full) {
		vector, ranks := t.Group().VectorBytes()/kind.Type.Size(), t.Size()
		list := []int{0, 1, ranks + 1, vector - 1, vector*ranks + 1, 1000, 1025, 33 * vector, 70 * vector * ranks}
		if kind == t.subject.usual {
			list = append(list, 2, 3, ranks-1, ranks, vector, vector+1, vector*ranks-1, vector*ranks, 4096, 16411, 70001)
		}
		var calls []*call
		for i, count := range list {
			for j, l := range mainLayouts {
				if kind == t.subject.usual && (count < 2000 || t.opts.Full) || (i+j+k)%len(mainLayouts) == 0 {
					calls = append(calls, t.call(kind, count, l))
				}
			}
		}
		if err := t.singly(calls...); err != nil {
			return err
		}
	}
	return nil
}

// alignments tries each pairing of symmetric and ordinary memory, on and off a vector's boundary.
func alignments(t *trial) error {
	for k, kind := range t.kinds(false) {
		vector := t.Group().VectorBytes() / kind.Type.Size()
		places := []place{{true, 0}, {true, 1}, {true, vector}, {false, 0}, {false, 1}, {false, vector / 2}, {true, vector - 1}}
		var calls []*call
		for i, to := range places {
			calls = append(calls, t.call(kind, 37*vector+(i+k)%2*i, layout{to: to, inPlace: true}))
			for j, from := range places {
				if t.opts.Full || (i+j+k)%len(places) == 0 {
					calls = append(calls, t.call(kind, 19*vector+i%2*j, layout{to: to, from: from}))
				}
			}
		}
		if err := t.singly(calls...); err != nil {
			return err
		}
	}
	return nil
}

// beyondScratch is a size in bytes that takes several rounds: at the full level for any algorithm
// that keeps its memory bounded, and else for the built-in ones.
func (t *trial) beyondScratch() int {
	switch {
	case t.opts.Full:
		return maxScratch + 1<<20
	case t.onGPU():
		return 17 << 20
	}
	return 3 << 20
}

func largeMessages(t *trial) error {
	for i, l := range mainLayouts {
		bytes := t.beyondScratch()
		if !t.opts.Full && (i+t.Size())%2 != i/2 { // one symmetric and one ordinary
			continue
		}
		if err := t.singly(t.call(t.subject.usual, t.fitting(bytes, t.subject.usual, (i+t.Size()/2)%2 == 0), l)); err != nil {
			return err
		}
	}
	return nil
}

// everyTuning tries the subject's grid, in place and not, and shapes that divide nothing evenly.
func everyTuning(t *trial) error {
	if t.subject.algorithm == nil {
		return nil
	}
	grid := t.subject.algorithm.Grid(t.Group())
	var calls []*call
	for i, tuning := range grid {
		for j, l := range mainLayouts {
			c := t.call(t.subject.usual, t.fitting([]int{100 << 10, 300, 20 << 10}[(i+j)%3], t.subject.usual, (i/2+j)%2 == 0), l)
			c.tuning = tuning
			calls = append(calls, c)
		}
	}
	if err := t.singly(calls...); err != nil {
		return err
	}
	for i, tuning := range []algorithms.Tuning{{Blocks: 3, Threads: 1}, {Blocks: 1, Threads: 33}, {Blocks: 5, Threads: 7}} {
		if err := t.rightOrRefused(tuning, 3001, mainLayouts[(i+t.Size())%len(mainLayouts)]); err != nil {
			return err
		}
	}
	return nil
}

// rightOrRefused makes a call with a tuning that the subject does not offer.
func (t *trial) rightOrRefused(tuning algorithms.Tuning, count int, l layout) error {
	c := t.call(t.subject.usual, count, l)
	c.tuning = tuning
	return t.with([]*call{c}, func() error {
		err := t.queue(c)
		if err != nil && t.Err() == nil {
			return t.Sync(t.ctx)
		}
		if err != nil {
			return err
		}
		return t.finish(c)
	})
}
