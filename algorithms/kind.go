package algorithms

import (
	"fmt"
	"strconv"

	"github.com/goccl/goccl/device"
)

// Op says how a reduction combines elements.
type Op uint8

// The ops. Integers wrap. Min and Max pass NaN on. Avg is the sum, divided once.
const (
	Sum Op = iota
	Prod
	Min
	Max
	Avg
)

var opNames = []string{"Sum", "Prod", "Min", "Max", "Avg"}

func (o Op) String() string { return nameOf(opNames, "Op", o) }

// Type is an element type.
type Type uint8

// The element types.
const (
	Int8 Type = iota
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	Float32
	Float64
	BFloat16
	Float8E4M3
	Float8E5M2
)

var (
	typeNames = []string{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16",
		"float8e4m3", "float8e5m2"}
	typeSizes = [256]uint8{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}
	cxxTypes  = []string{"signed char", "goccl::u8", "int", "goccl::u32", "long long", "goccl::u64",
		"goccl::Float16", "float", "double", "goccl::BFloat16", "goccl::Float8E4M3", "goccl::Float8E5M2"}
)

func (t Type) String() string { return nameOf(typeNames, "Type", t) }

// Size returns an element's size in bytes.
func (t Type) Size() int { return int(typeSizes[t]) }

// PartialVectors returns how many vectors one vector of elements fills while it is being combined, as
// in a goccl::Partials. Floats of 16 and 8 bits are then float32.
func (t Type) PartialVectors() int {
	switch t {
	case Float16, BFloat16:
		return 2
	case Float8E4M3, Float8E5M2:
		return 4
	}
	return 1
}

func nameOf[T ~uint8](names []string, kind string, value T) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(value))
}

// Kind is what a kernel is built for. A collective that does not reduce has the op Sum.
type Kind struct {
	Type Type
	Op   Op
}

// maxConstantRanks is the largest node for which GPU kernels are built specially.
const maxConstantRanks = 8

// Defines returns the macros GOCCL_TYPE and GOCCL_OP and, where unrolling over the ranks pays,
// GOCCL_NODE_RANKS.
func (k Kind) Defines(target device.Target, nodeRanks int) map[string]string {
	defines := map[string]string{"GOCCL_TYPE": nameOf(cxxTypes, "Type", k.Type), "GOCCL_OP": "goccl::" + k.Op.String()}
	if target.Kind == device.CUDA && nodeRanks <= maxConstantRanks {
		defines["GOCCL_NODE_RANKS"] = strconv.Itoa(nodeRanks)
	}
	return defines
}
