package goccl

import (
	"cmp"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
)

// Option changes how one call runs. The zero Option changes nothing.
type Option struct {
	algorithm string
	stream    device.Stream
	tuning    algorithms.Tuning
	tuned     bool

	collective algorithms.Collective
	hasFor     bool
}

// WithAlgorithm names the algorithm to use in place of the automatic choice.
func WithAlgorithm(name string) Option { return Option{algorithm: name} }

// WithTuning sets the algorithm's launch shape and settings, in place of those in the tuning file.
// Every rank must give the same.
func WithTuning(t algorithms.Tuning) Option { return Option{tuning: t, tuned: true} }

// WithStream queues the call on a stream of the communicator's device; its WrapStream adopts a
// CUstream. The call still follows the communicator's earlier ones, on whichever streams they are.
func WithStream(s device.Stream) Option { return Option{stream: s} }

// For says which collective [Prepare] is for, in place of AllReduce. Calls ignore it.
func For(collective algorithms.Collective) Option {
	return Option{collective: collective, hasFor: true}
}

func merge(opts []Option) (all Option) {
	for i := range opts {
		o := &opts[i]
		all.algorithm = cmp.Or(o.algorithm, all.algorithm)
		if o.tuned {
			all.tuning, all.tuned = o.tuning, true
		}
		if o.hasFor {
			all.collective = o.collective
		}
		if o.stream != nil {
			all.stream = o.stream
		}
	}
	return all
}

func (o *Option) tuningOr(otherwise algorithms.Tuning) algorithms.Tuning {
	if o.tuned {
		return o.tuning
	}
	return otherwise
}
