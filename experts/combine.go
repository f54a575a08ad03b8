package experts

import (
	"cmp"
	"context"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/jit"
)

// Combine queues the way back from a [Dispatch], whose batch's Route it takes. results has a row of
// hidden elements for each row of the inbox's capacity: the weighted sum of what this rank's experts
// made of that token. dst gets a row for each token of the batch: the sum of its results on all ranks,
// in rank order and in float32, or zeros if it chose no expert.
//
// On one node it is faster if results is symmetric.
func Combine[T goccl.BFloat16 | goccl.Float16](c *goccl.Comm, dst, results *goccl.Buffer[T], route *goccl.Buffer[int32], hidden int, opts ...goccl.Option) error {
	if errCombine != nil {
		return errCombine
	}
	return goccl.Call[T](c, CombineCollective, goccl.Args{Count: results.Len(), Buffers: []goccl.AnyBuffer{dst, results, route}, Ints: []int{hidden}}, opts...)
}

// CombineCollective is that of [Combine], for [goccl.For] and selectors.
var CombineCollective, errCombine = kit.Define(algorithms.Definition{
	Name: "ExpertCombine", Buffers: []string{"dst", "results", "route"}, Ints: []string{"hidden"}, Check: checkCombine,
}, kit.Algorithm{
	Label: name, Types: []algorithms.Type{algorithms.BFloat16, algorithms.Float16}, Files: files, File: "combine.cu", Tunings: grid(combineThreads),
	Kernels: kit.Named("direct<false>", "direct<true>", "staged<false>", "staged<true>", "fetched<false>", "fetched<true>"),
	Plan:    newCombinePlan,
})

// A combine's buffers.
const combined, results, links = 0, 1, 2

const combineThreads = 512

const requestBytes = 12 // of a kernel's Request

func checkCombine(c *algorithms.Call) error {
	hidden := c.Ints[hiddenAt]
	if err := cmp.Or(checkRanks(c), inRange(c, "hidden size", hidden, 1, mostHidden)); err != nil {
		return err
	}
	count, dstErr := rowsIn(c, combined, hidden)
	_, resultsErr := rowsIn(c, results, hidden)
	choices := min(max(c.Buffers[links].Len/max(count, 1), 1), mostChoices)
	kit.Local(c, combined, links)
	return cmp.Or(dstErr, resultsErr, c.Need(results, c.Type, c.Count), c.Need(links, algorithms.Int32, count*choices), kit.Apart(c, 0, combined))
}

type combinePlan struct {
	direct, staged, fetched algorithms.Forms
	scratch, requests       *channel.Symmetric
	mesh                    *channel.Mesh
}

func newCombinePlan(ctx context.Context, g *channel.Group, kernels []device.Kernel) (_ algorithms.Plan, err error) {
	p := &combinePlan{direct: algorithms.Forms(kernels), staged: algorithms.Forms(kernels[2:]), fetched: algorithms.Forms(kernels[4:])}
	if g.NodeRanks() == g.Size() {
		if p.scratch, err = kit.Stage(ctx, g); err != nil {
			return nil, err
		}
		if p.requests, err = g.Scratch(ctx, "experts' requests", 2*g.MaxBlocks()*g.Size()*requestBytes); err != nil {
			return nil, err
		}
	}
	p.mesh, err = kit.Mesh(ctx, g)
	return p, err
}

func (p *combinePlan) Launch(call *algorithms.Call) error {
	g, args := call.Group, call.Args()
	rowBytes := call.Ints[hiddenAt] * call.Type.Size()
	usualBytes := call.Bytes() / g.Size() // of a rank's tokens, if the capacity has room for every token
	form := kit.Bit((call.Dst.Ptr|call.Src.Ptr|uintptr(rowBytes))%uintptr(g.VectorBytes()) == 0)
	packCombine(args, call)
	switch oneNode := g.NodeRanks() == g.Size(); {
	case oneNode && reachable(call, results):
		const blockBytes = 4 << 10 // even one token is quicker on a few SMs
		shape, err := nodeShape(call, kit.CeilDiv(usualBytes, blockBytes), combineThreads)
		if err != nil {
			return err
		}
		window(&call.Buffers[results]).PackArg(args)
		return call.Launch(p.direct[form], shape)
	case oneNode:
		shape, err := nodeShape(call, kit.CeilDiv(usualBytes, rowBytes), combineThreads)
		if err != nil {
			return err
		}
		if s, fits := stageFor(call, p.scratch, &shape, combineUse, 0, max(g.Size()-1, 1)*rowBytes); fits {
			s.PackArg(args)
			p.requests.Window().PackArg(args)
			return call.Launch(p.staged[form], shape)
		}
	}
	room := p.mesh.Capacity() - g.VectorBytes() // after an answer's header; it is whole vectors
	sliceBytes, rows := min(rowBytes, room), min(max(room/rowBytes, 1), chunk)
	p.mesh.PackArg(args)
	args.Uint32(uint32(rows))
	args.Uint32(uint32(sliceBytes / call.Type.Size()))
	return call.Launch(p.fetched[form], kit.MeshShape(call, p.mesh, kit.CeilDiv(usualBytes, rows*rowBytes)))
}

// packCombine adds a kernel's Combine.
func packCombine(args *jit.Args, call *algorithms.Call) {
	for _, b := range call.Buffers {
		args.Ptr(b.Ptr)
	}
	hidden := call.Ints[hiddenAt]
	count := call.Buffers[combined].Len / hidden
	for _, n := range [...]int{count, call.Count / hidden, hidden, call.Buffers[links].Len / max(count, 1), call.Group.Size()} {
		args.Uint32(uint32(n))
	}
	args.Align(8)
}
