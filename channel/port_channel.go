package channel

import (
	"context"
	"fmt"
	"net"

	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/proxy"
	"github.com/goccl/goccl/transport"
)

// The bits of a port channel's proxy.Trigger.Op.
const (
	OpPut = 1 << iota
	OpSignal
)

// Proxy returns the proxy that serves the group's port channels. Open ports on it for handlers of
// your own. The group closes it.
func (g *Group) Proxy() *proxy.Proxy { return g.links.proxy }

// PortChannel is one end of a channel whose data the host moves, to a rank of any node. As a
// kernel's parameter it is a goccl::PortChannel. Go can send through it too, from any goroutine.
type PortChannel struct{ *link }

// PortChannels returns a channel with each of peers. See [Pending] for how ends are paired.
func (g *Group) PortChannels(ctx context.Context, peers []int, memory Memory) ([]*PortChannel, error) {
	return g.StartPortChannels(peers, memory).Wait(ctx)
}

// StartPortChannels is the form of [Group.PortChannels] that does not block.
func (g *Group) StartPortChannels(peers []int, memory Memory) *Pending[*PortChannel] {
	return start(g, portLink, wishes(peers, memory), newPortChannel)
}

func newPortChannel(l *link) *PortChannel { return &PortChannel{l} }

// PackArg implements [jit.Packer].
func (c *PortChannel) PackArg(args *jit.Args) {
	c.waiter().PackArg(args)
	c.port.PackArg(args)
	c.memory.Data.PackArg(args)
	c.memory.inbox().PackArg(args)
	args.Uint64(uint64(c.target().Size))
}

// Transport names what carries the data, as [transport.Connection] does.
func (c *PortChannel) Transport() string { return c.conn.Name() }

// Put starts a copy to the peer. Offsets are in bytes. The source must stay as it is until a later
// Flush has returned.
func (c *PortChannel) Put(remoteOffset, localOffset, size int) error {
	if c.closed.Load() {
		return fmt.Errorf("rank %d: the channel is closed; make a new one: %w", c.g.Rank(), net.ErrClosed)
	}
	return c.put(remoteOffset, localOffset, size)
}

// Signal ends one wait of the peer's kernels, after the earlier puts have landed.
func (c *PortChannel) Signal() error { return c.sender.Signal() }

// Flush waits until the sources of earlier calls of Put may be reused.
func (c *PortChannel) Flush(ctx context.Context) error { return c.conn.Flush(ctx) }

// target is where a port channel's puts land.
func (l *link) target() *peerRegion {
	if l.theirs[scratchPart].Size > 0 {
		return &l.theirs[scratchPart]
	}
	return &l.theirs[dataPart]
}

func (l *link) put(remoteOffset, localOffset, size int) error {
	src, dst := l.mine[dataPart], l.target().received
	switch {
	case src != nil && dst != nil:
		return l.conn.Write(dst.Remote, remoteOffset, src.Memory, localOffset, size)
	case size != 0:
		return fmt.Errorf("rank %d: cannot put %d bytes to rank %d, as one end has no memory; give both some", l.g.Rank(), size, l.peer)
	}
	return nil
}

// portHandler serves a port channel's triggers.
type portHandler struct {
	transport.Connection // for flushes
	link                 *link
}

func (h portHandler) Handle(t proxy.Trigger) (err error) {
	if t.Op&OpPut != 0 {
		err = h.link.put(int(t.Dst), int(t.Src), int(t.Size))
	}
	if t.Op&OpSignal != 0 && err == nil {
		err = h.link.sender.Signal()
	}
	return err
}
