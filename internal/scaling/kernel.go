package scaling

import (
	_ "embed"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

const maxThreads = 512

//go:embed scale.cu
var text string

// Source returns the kernels that multiply, in the order of the types.
func Source() jit.Source {
	return jit.Source{Name: "scale.cu", Text: text, Kernels: []string{
		// Products wrap, so integers have the same bits with a sign or without.
		algorithms.Int8: "scale<goccl::u8>", algorithms.Uint8: "scale<goccl::u8>",
		algorithms.Int32: "scale<goccl::u32>", algorithms.Uint32: "scale<goccl::u32>",
		algorithms.Int64: "scale<goccl::u64>", algorithms.Uint64: "scale<goccl::u64>",
		algorithms.Float16: "scale<goccl::Float16>", algorithms.BFloat16: "scale<goccl::BFloat16>",
		algorithms.Float32: "scale<float>", algorithms.Float64: "scale<double>",
		algorithms.Float8E4M3: "scale<goccl::Float8E4M3>", algorithms.Float8E5M2: "scale<goccl::Float8E5M2>",
	}}
}

// Factor is a scalar of a call's type: the one at a device address or, if that is 0, the one with
// these bits.
type Factor struct {
	Ptr  uintptr
	Bits uint64
}

// product is what one launch multiplies: runs of count elements, which in src begin stride apart.
type product struct {
	typ                 algorithms.Type
	dst, src            uintptr
	count, stride, runs int
	factor              Factor
}

// multiplier launches the kernels.
type multiplier struct {
	g       *channel.Group
	kernels []device.Kernel
	shaper  algorithms.Shaper
	args    jit.Args
}

func (m *multiplier) launch(stream device.Stream, p *product) error {
	if p.count == 0 {
		return nil
	}
	if err := m.g.Order(stream); err != nil { // which counts launches, to keep the driver's queue from filling
		return err
	}
	m.args.Reset()
	m.args.Ptr(p.dst)
	m.args.Ptr(p.src)
	m.args.Uint64(uint64(p.count))
	m.args.Uint64(uint64(p.stride))
	m.args.Uint32(uint32(p.runs))
	m.args.Ptr(p.factor.Ptr)
	m.args.Uint64(p.factor.Bits)
	vectors := (p.count*p.typ.Size()-1)/m.g.VectorBytes() + 1
	shape := m.shaper.Shape(algorithms.Tuning{}, p.runs*vectors, maxThreads)
	shape.Early = true
	return stream.Launch(m.kernels[p.typ], shape, m.args.Bytes())
}
