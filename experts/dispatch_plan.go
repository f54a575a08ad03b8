package experts

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/inference/kit"
	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/transport"
)

// With more threads, the kernel staged would run out of registers.
const dispatchThreads, stagedThreads = 1024, 512

// The sizes of a Choice, and of what precedes the choices in a slot or a message.
const choiceBytes, headerBytes = 12, 16

type dispatchPlan struct {
	direct, staged, arrived, agreed, relayed device.Kernel
	mailbox                                  channel.Mailbox
	mesh                                     *channel.Mesh
	scratch, relays                          *channel.Symmetric
	mostSenders                              int
}

func newDispatchPlan(ctx context.Context, g *channel.Group, kernels []device.Kernel) (_ algorithms.Plan, err error) {
	p := &dispatchPlan{direct: kernels[0], staged: kernels[1], arrived: kernels[2], agreed: kernels[3], relayed: kernels[4]}
	if g.NodeRanks() == g.Size() {
		if p.mailbox, err = g.Mailbox(ctx); err != nil {
			return nil, err
		}
		if p.scratch, err = kit.Stage(ctx, g); err != nil {
			return nil, err
		}
	}
	if p.mesh, err = kit.Mesh(ctx, g); err != nil {
		return nil, err
	}
	if p.relays, err = g.Scratch(ctx, "experts", 3*4*g.Size()); err != nil {
		return nil, err
	}
	via, senders, sources := relayTable(g.Topology())
	p.mostSenders = int(slices.Max(senders))
	table, _ := binary.Append(nil, binary.NativeEndian, slices.Concat(via, senders, sources)) // cannot fail for numbers
	return p, g.Device().Write(p.relays.Ptr(), table)
}

// relayTable returns the lists of the kernel's Relays. A node's ranks take the other nodes' ranks in
// turn, so on nodes of one size a token crosses the network between two ranks of the same place.
func relayTable(t *transport.Topology) (via, senders, sources []uint32) {
	via, senders = make([]uint32, t.Size), make([]uint32, t.Size)
	for n, node := range t.Nodes {
		outsiders := slices.Concat(slices.Concat(t.Nodes[:n]...), slices.Concat(t.Nodes[n+1:]...))
		if n != t.Node {
			relay := node[slices.Index(outsiders, t.Rank)%len(node)]
			for _, rank := range node {
				via[rank] = uint32(relay)
			}
			continue
		}
		for _, rank := range node {
			via[rank], senders[rank] = uint32(rank), 1
		}
		for i, rank := range outsiders {
			if senders[node[i%len(node)]]++; i%len(node) == t.Place {
				sources = append(sources, uint32(rank))
			}
		}
	}
	return via, senders, sources
}

func (p *dispatchPlan) Launch(call *algorithms.Call) error {
	g, args := call.Group, call.Args()
	// If an inbox has room for every token, this is how many a rank has.
	usual := kit.CeilDiv(call.Count/call.Ints[hiddenAt], g.Size())
	switch {
	case call.Ints[halfAt] == wait && g.NodeRanks() != g.Size():
		p.mesh.PackArg(args)
		return call.Launch(p.agreed, kit.MeshShape(call, p.mesh, 1))
	case call.Ints[halfAt] == wait:
		return call.Launch(p.arrived, device.Shape{Blocks: 1, Threads: kit.Threads(g, 64), Early: true})
	case g.NodeRanks() != g.Size():
		return p.relay(call, args, usual)
	}
	shape, err := nodeShape(call, usual, dispatchThreads)
	if err != nil {
		return err
	}
	if !reachable(call, inTokens, inScales, inRows, inWeights) {
		return p.stage(call, args, shape, usual)
	}
	packDispatch(args, call)
	p.mailbox.PackArg(args)
	for _, i := range [...]int{inTokens, inScales, inRows, inWeights} {
		window(&call.Buffers[i]).PackArg(args)
	}
	args.Uint32(kit.Bit(call.Ints[halfAt] == whole))
	return call.Launch(p.direct, shape)
}

func (p *dispatchPlan) stage(call *algorithms.Call, args *jit.Args, shape device.Shape, usual int) error {
	choices, scales := choiceBytes*call.Ints[choicesAt], 4*call.Ints[scalesAt]
	s, fits := stageFor(call, p.scratch, &shape, dispatchUse, headerBytes+lineBytes, choices+scales+call.Ints[hiddenAt]*call.Type.Size())
	if !fits {
		return p.relay(call, args, usual)
	}
	packDispatch(args, call)
	p.mailbox.PackArg(args)
	s.PackArg(args)
	scalesAt := headerBytes + s.perRound*choices
	args.Uint32(uint32(scalesAt))
	args.Uint32(uint32(wholeLines(scalesAt + s.perRound*scales)))
	args.Uint32(kit.StageBytes / 2)
	args.Align(8)
	shape.Threads = min(shape.Threads, stagedThreads)
	return call.Launch(p.staged, shape)
}

func (p *dispatchPlan) relay(call *algorithms.Call, args *jit.Args, usual int) error {
	r := recordsFor(p.mesh.Capacity(), call.Ints[choicesAt], call.Ints[scalesAt], call.Ints[hiddenAt]*call.Type.Size())
	packDispatch(args, call)
	p.mesh.PackArg(args)
	for list := range 3 {
		args.Ptr(p.relays.Ptr() + uintptr(list*4*call.Group.Size()))
	}
	for _, n := range [...]int{p.mostSenders, r.perMessage, r.slices, r.sliceScales, r.sliceBytes, r.scalesAt, r.tokenAt, r.bytes} {
		args.Uint32(uint32(n))
	}
	return call.Launch(p.relayed, kit.MeshShape(call, p.mesh, kit.CeilDiv(usual, r.perMessage)))
}

// records is how tokens lie in a message, as in the kernel's Relays.
type records struct {
	perMessage, slices, sliceScales, sliceBytes int
	scalesAt, tokenAt, bytes                    int
}

// recordsFor cuts a token into slices that fit a message. Even with mostRanks, that holds far more than the choices.
func recordsFor(capacity, choices, rowScales, rowBytes int) records {
	const align = 16
	padded := func(bytes int) int { return kit.CeilDiv(bytes, align) * align }
	r := records{scalesAt: padded(choiceBytes * choices)}
	r.slices = kit.CeilDiv(4*rowScales+rowBytes, capacity-headerBytes-r.scalesAt-2*align) // both parts are padded
	r.sliceScales, r.sliceBytes = kit.CeilDiv(rowScales, r.slices), padded(kit.CeilDiv(rowBytes, r.slices))
	r.tokenAt = r.scalesAt + padded(4*r.sliceScales)
	r.bytes = r.tokenAt + r.sliceBytes
	r.perMessage = min((capacity-headerBytes)/r.bytes, chunk)
	return r
}

// packDispatch adds a kernel's Dispatch.
func packDispatch(args *jit.Args, call *algorithms.Call) {
	for _, b := range call.Buffers {
		args.Ptr(b.Ptr)
	}
	hidden, local := call.Ints[hiddenAt], call.Buffers[inCounts].Len
	for _, n := range [...]int{
		call.Buffers[tokens].Len / hidden, call.Count / hidden, hidden * call.Type.Size(), call.Ints[scalesAt],
		call.Ints[expertsAt], call.Ints[choicesAt], local, kit.CeilDiv(1<<20, local), call.Group.Rank(), call.Group.Size(),
	} {
		args.Uint32(uint32(n))
	}
}
