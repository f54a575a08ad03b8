package bench

import (
	"context"
	_ "embed"
	"encoding/binary"
	"math/bits"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

//go:embed pattern.cu
var patternText string

// maxDoublings keeps a product within every element type.
const maxDoublings = 6

// pattern describes every rank's input. As a kernel's parameter it is a Pattern.
type pattern struct{ salt, op, ranks, mask, active uint32 }

func newPattern(e element, op goccl.Op, ranks int, salt uint32) pattern {
	largest, active := e.exact, ranks
	switch op {
	case goccl.Prod:
		largest, active = 1, maxDoublings
	case goccl.Sum, goccl.Avg:
		active = min(ranks, e.exact)
		largest /= active
	}
	mask := uint32(1)<<(bits.Len(uint(largest+1))-1) - 1
	return pattern{salt * 0x61c88647, uint32(op), uint32(ranks), mask, uint32(active)}
}

func (p pattern) PackArg(args *jit.Args) {
	for _, field := range []uint32{p.salt, p.op, p.ranks, p.mask, p.active} {
		args.Uint32(field)
	}
}

// checker makes inputs and checks results on the device, for one element type.
type checker struct {
	element
	comm                 *goccl.Comm
	fill, poison, verify device.Kernel
	counter              uintptr
}

func patternSource(typ algorithms.Type) jit.Source {
	defines := algorithms.Kind{Type: typ}.Defines(device.Target{}, 0)
	return jit.Source{Name: "pattern.cu", Text: patternText, Defines: defines, Kernels: []string{"fill", "poison", "verify"}}
}

// load builds a source on every rank, and finds its kernels in the order in which it names them.
func load(ctx context.Context, c *goccl.Comm, src jit.Source, kernels ...*device.Kernel) error {
	module, err := c.Group().Load(ctx, src)
	for i := 0; i < len(kernels) && err == nil; i++ {
		*kernels[i], err = module.Kernel(src.Kernels[i])
	}
	return err
}

func newChecker(ctx context.Context, c *goccl.Comm, e element) (*checker, error) {
	k := &checker{element: e, comm: c}
	err := c.Group().SetUp(ctx, "make the checker for "+e.name, func(ctx context.Context) (err error) {
		if err = load(ctx, c, patternSource(e.typ), &k.fill, &k.poison, &k.verify); err == nil {
			k.counter, err = c.Device().Alloc(8)
		}
		return err
	})
	return k, err
}

// launch queues a kernel over count elements.
func (k *checker) launch(kernel device.Kernel, data uintptr, count int, more ...any) error {
	if count == 0 {
		return nil
	}
	args, err := jit.Pack(append([]any{data, count}, more...)...)
	if err != nil {
		return err
	}
	shape := device.Shape{Blocks: 1, Threads: 1}
	if info := k.comm.Device().Info(); info.Kind == device.CUDA {
		shape = device.Shape{Blocks: min((count+255)/256, 4*info.Processors), Threads: 256}
	}
	return k.comm.Stream().Launch(kernel, shape, args)
}

// reset queues the poisoning of a call's output and the making of its input.
func (k *checker) reset(b buffers, c *call, p pattern) error {
	dst, src := b.addresses(c)
	if err := k.launch(k.poison, dst, c.dst.count); err != nil {
		return err
	}
	return k.launch(k.fill, src, c.src.count, p, uint32(k.comm.Rank()))
}

// countWrong waits for queued work, and counts the wrong elements of this rank's output.
func (k *checker) countWrong(ctx context.Context, b buffers, c *call, p pattern) (int, error) {
	if err := k.comm.Stream().Store(k.counter, 0); err != nil {
		return 0, err
	}
	dst, _ := b.addresses(c)
	for _, w := range c.want {
		at := dst + uintptr(w.start*k.typ.Size())
		if err := k.launch(k.verify, at, w.count, p, uint32(w.ranks.start), uint32(w.ranks.count), w.index, k.counter); err != nil {
			return 0, err
		}
	}
	if err := k.comm.Sync(ctx); err != nil {
		return 0, err
	}
	var word [8]byte
	err := k.comm.Device().Read(word[:], k.counter)
	return int(binary.NativeEndian.Uint64(word[:])), err
}
