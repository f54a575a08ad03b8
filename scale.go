package goccl

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/internal/scaling"
)

// scale is the scalar of a premultiplied sum.
type scale struct {
	given  bool
	typ    algorithms.Type
	bits   uint64
	buffer *view // nil for a scalar on the host
}

// WithScale premultiplies a Sum by [AllReduce], [ReduceScatter] or [Reduce]: this rank's term is src
// times x, rounded to T, which must be the call's type. Every rank must premultiply, each by a scalar
// of its own. Out of place, src does not change.
func WithScale[T Element](x T) Option {
	var bits [8]byte
	copy(bits[:], bytesOf(unsafe.Slice(&x, 1)))
	return Option{scale: scale{given: true, typ: TypeOf[T](), bits: binary.LittleEndian.Uint64(bits[:])}}
}

// WithDeviceScale is [WithScale] for the scalar in x, a buffer of one element outside dst. The call
// reads it while it runs, so it sees what earlier work on its stream wrote, and a graph's replay
// sees the value of that moment.
func WithDeviceScale[T Element](x *Buffer[T]) Option {
	return Option{scale: scale{given: true, typ: TypeOf[T](), buffer: x.get()}}
}

// check refuses the calls that the scalar, if there is one, does not suit.
func (s *scale) check(collective algorithms.Collective, kind algorithms.Kind) error {
	option := "WithScale"
	if s.buffer != nil {
		option = "WithDeviceScale"
	}
	switch {
	case !s.given:
	case !scaling.Serves(collective):
		return fmt.Errorf("%w: %s is for AllReduce, ReduceScatter and Reduce; leave it out of %v", errors.ErrUnsupported, option, collective)
	case kind.Op != Sum:
		return fmt.Errorf("%w: %s is for a Sum; leave it out of %v", errors.ErrUnsupported, option, kind.Op)
	case kind.Type != s.typ:
		return fmt.Errorf("%s has a scalar of %v, and %v elements of %v; give it one of the elements' type", option, s.typ, collective, kind.Type)
	}
	return nil
}

// takeScale checks that c.call can use a scalar, and hands that to the scaler.
func (c *Comm) takeScale(s *scale) error {
	if err := s.check(c.call.Collective, c.call.Kind); err != nil {
		return c.errorf("%w", err)
	}
	factor := scaling.Factor{Bits: s.bits}
	if v := s.buffer; v != nil {
		switch err := v.check(c); {
		case err != nil:
			return fmt.Errorf("%w (the scalar of WithDeviceScale)", err)
		case v.Len != 1:
			return c.errorf("WithDeviceScale's buffer has %d elements; use one, or a Slice of one", v.Len)
		case v.Overlaps(&c.call.Buffers[0]):
			return c.errorf("WithDeviceScale's buffer lies in dst, which the call overwrites; keep the scalar apart")
		}
		factor.Ptr = v.Ptr
	}
	c.scaler.Begin(factor)
	return nil
}

// prepareScaler readies premultiplied sums of a collective, for every type.
func (c *Comm) prepareScaler(collective algorithms.Collective, setUp setUpFunc) error {
	if c.scaler.Ready(collective) {
		return nil
	}
	return setUp(context.Background(), fmt.Sprintf("prepare to premultiply for %v", collective), func(ctx context.Context) error {
		return c.scaler.Prepare(ctx, c.group, collective, c.kernels.Load)
	})
}
