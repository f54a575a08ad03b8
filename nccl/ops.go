package main

// #include "call.h"
import "C"

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/goccl/goccl"
)

// ops is indexed by ncclRedOp_t.
var ops = [C.GOCCL_FIRST_MADE_OP]goccl.Op{goccl.Sum, goccl.Prod, goccl.Max, goccl.Min, goccl.Avg}

// The values of ncclScalarResidence_t.
const (
	scalarOnDevice = iota
	scalarOnHost
)

type scalar = C.struct_goccl_scalar

// madeOps holds a communicator's premultiplied sums.
type madeOps struct {
	scalars sync.Map // op → scalar
}

// opsMade numbers the ops of all communicators, so that a stale op or another's is an error.
var opsMade atomic.Uint64

// add returns a new op. PyTorch makes one for each call, so a long job runs through the numbers.
func (o *madeOps) add(s scalar) C.int {
	for {
		op := C.int(C.GOCCL_FIRST_MADE_OP + opsMade.Add(1)%(C.GOCCL_NO_OP-C.GOCCL_FIRST_MADE_OP))
		if _, taken := o.scalars.LoadOrStore(op, s); !taken {
			return op
		}
	}
}

// answerOp creates, finds or destroys an op. It does not wait for the communicator to join.
func (c *call) answerOp() error {
	m, err := lookUp(uintptr(c.comm))
	if err != nil {
		return err
	}
	switch c.kind {
	case C.GOCCL_CREATE_OP:
		s, err := c.newScalar()
		if err != nil {
			return err
		}
		return reply(c, m.made.add(s))
	case C.GOCCL_FIND_OP:
		if s, ok := m.made.scalars.Load(c.op); ok {
			return reply(c, s.(scalar))
		}
	case C.GOCCL_DESTROY_OP:
		if _, ok := m.made.scalars.LoadAndDelete(c.op); !ok {
			return invalidArgument("cannot destroy the op %d; pass one that ncclRedOpCreatePreMulSum made for this communicator, once", c.op)
		}
	}
	return nil
}

func (c *call) newScalar() (scalar, error) {
	s := scalar{known: 1, datatype: c.datatype}
	size, err := c.elementSize()
	switch {
	case err != nil:
		return s, err
	case c.out == nil:
		return s, errNoAnswer
	case c.src == 0:
		return s, invalidArgument("the pointer to the scalar is null")
	case c.flags == scalarOnDevice:
		s.address = c.src
	case c.flags == scalarOnHost:
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&s.bits)), size), unsafe.Slice((*byte)(c.value), size))
	default:
		return s, invalidArgument("%d is not an ncclScalarResidence_t", c.flags)
	}
	return s, nil
}

// opOf checks a reduction's op. The option premultiplies, if the op says so.
func opOf[T goccl.Element](c *call, m *comm) (op goccl.Op, scale goccl.Option, err error) {
	switch s := c.scalar; {
	case c.op >= 0 && int(c.op) < len(ops):
		return ops[c.op], scale, nil
	case s.known == 0:
		return op, scale, invalidArgument("%d is not an ncclRedOp_t; pass one of NCCL's own, or one that "+
			"ncclRedOpCreatePreMulSum made for this communicator and that has not been destroyed", c.op)
	case s.datatype != c.datatype:
		return op, scale, invalidArgument("the op %d was made for the ncclDataType_t %d, and the call has %d; make one for the call's type",
			c.op, s.datatype, c.datatype)
	case s.address == 0:
		return goccl.Sum, goccl.WithScale(*(*T)(unsafe.Pointer(&s.bits))), nil
	}
	x, err := wrap[T](m, "op's scalar", uintptr(c.scalar.address), 1)
	return goccl.Sum, goccl.WithDeviceScale(x), err
}
