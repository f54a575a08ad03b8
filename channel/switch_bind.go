package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/goccl/goccl/device"
)

// maxBound is how many chunks a group may have bound and still bind a buffer. Each takes a multicast
// object, and all programs on a machine may have as few as 128 between them.
const maxBound = 16

// binding is the outcome of an attempt to bind a chunk.
type binding struct {
	multimem uintptr
	err      error
}

// chunkUnit returns what a new chunk's size must be a multiple of.
func (g *Group) chunkUnit(mustBind bool) int {
	if mustBind || g.nvswitch.open {
		return max(g.granularity(), g.nvswitch.unit)
	}
	return g.granularity()
}

// bindNew is a step of the set-up that made c.
func (g *Group) bindNew(ctx context.Context, c *chunk, must bool) error {
	switch {
	case must:
		return g.bind(ctx, c, nil)
	case g.nvswitch.open:
		return g.tryBind(ctx, c)
	}
	return nil
}

// bindHeap binds the chunks that every rank still has: ranks free at times of their own.
func (g *Group) bindHeap(ctx context.Context) error {
	h := &g.heap
	h.sweeping.Lock() // another goroutine's Free must not close a chunk meanwhile
	defer h.sweeping.Unlock()
	h.mu.Lock()
	arenas := slices.Clone(h.arenas)
	h.mu.Unlock()
	var mine []byte
	for _, a := range arenas {
		mine = binary.LittleEndian.AppendUint64(mine, a.id)
	}
	lists, err := g.session.AllGather(ctx, mine)
	if err != nil {
		return err
	}
	holders := countHolders(lists)
	for _, a := range arenas {
		if holders[a.id] == g.Size() && a.binding.Load() == nil {
			if err := g.tryBind(ctx, a.chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

// countHolders returns how often each chunk stands in the ranks' lists.
func countHolders(lists [][]byte) map[uint64]int {
	holders := map[uint64]int{}
	for _, list := range lists {
		for ; len(list) >= 8; list = list[8:] {
			holders[binary.LittleEndian.Uint64(list)]++
		}
	}
	return holders
}

// tryBind binds c if it can. Its error is the group's failure.
func (g *Group) tryBind(ctx context.Context, c *chunk) error {
	var obstacle error
	if g.heap.bound() >= maxBound {
		obstacle = fmt.Errorf("%d chunks are bound already; use fewer, larger buffers", maxBound)
	} else if unit := g.nvswitch.unit; unit > 0 && c.size%unit != 0 {
		obstacle = fmt.Errorf("its %d bytes are not a multiple of %d; open the switch before allocating", c.size, unit)
	}
	err := g.bind(ctx, c, obstacle)
	if err == nil || g.Err() != nil {
		return err
	}
	c.binding.Store(&binding{err: fmt.Errorf("%w: the buffer could not be bound to the switch: %w", errors.ErrUnsupported, err)})
	level := slog.LevelWarn
	if g.nvswitch.warned {
		level = slog.LevelDebug
	}
	g.nvswitch.warned = true
	g.Logger().Log(ctx, level, "symmetric memory is not bound to the switch, and will be staged", "bytes", c.size, "cause", err)
	return nil
}

// bound counts the chunks that have a multicast object.
func (h *heap) bound() (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		if b := a.binding.Load(); b != nil && b.multimem != 0 {
			n++
		}
	}
	return n
}

// bind gives c a multicast object on every node, or on none. Only this rank may know of obstacle.
func (g *Group) bind(ctx context.Context, c *chunk, obstacle error) (err error) {
	if g.nvswitch.emulated {
		c.binding.Store(&binding{})
		return nil
	}
	m := &multicast{g: g, chunk: c}
	defer func() {
		if m.file != nil {
			_ = m.file.Close() // nothing was written to it
		}
		if err != nil && m.object != nil {
			_ = m.object.Close() // the first error is the cause
		}
	}()
	// Binding and mapping block for ever if a GPU is missing from the team, so no rank takes a step
	// until all have taken the one before.
	for _, step := range []struct {
		what string
		do   func(context.Context) error
	}{
		{"find room on the switch", func(context.Context) error { return obstacle }},
		{"create a multicast object", m.create},
		{"join the multicast team", m.join},
		{"bind memory to the switch", m.bind},
		{"map the multicast object", m.mapObject},
	} {
		if err = g.Agree(ctx, step.what, step.do(ctx)); err != nil {
			return err
		}
	}
	c.users = append(c.users, m.object)
	c.binding.Store(&binding{multimem: m.address})
	return nil
}

// multicast is one rank's progress with a chunk's multicast object.
type multicast struct {
	g       *Group
	chunk   *chunk
	object  device.Multicast
	file    *os.File // on the node's first rank
	address uintptr
}

func (m *multicast) create(context.Context) (err error) {
	if m.g.topology.Place == 0 {
		m.object, m.file, err = m.g.dev.NewMulticast(m.g.NodeRanks(), m.chunk.size)
	}
	return err
}

func (m *multicast) join(ctx context.Context) error {
	g := m.g
	g.heap.exchanges++
	share := m.receive
	if g.topology.Place == 0 {
		share = m.send
	}
	if err := share(ctx, tagSegment+g.heap.exchanges); err != nil {
		return err
	}
	return m.object.AddDevice()
}

func (m *multicast) send(ctx context.Context, tag int) error {
	for _, peer := range m.g.node()[1:] {
		if err := m.g.endpoint.SendFiles(ctx, peer, tag, nil, []*os.File{m.file}); err != nil {
			m.g.Abort(err) // the peer is waiting for the object, not at a meeting
			return err
		}
	}
	return nil
}

func (m *multicast) receive(ctx context.Context, tag int) error {
	file, err := m.g.recvFile(ctx, m.g.node()[0], tag)
	if err != nil {
		return err
	}
	defer file.Close()
	m.object, err = m.g.dev.ImportMulticast(file, m.chunk.size)
	return err
}

func (m *multicast) bind(context.Context) error {
	_, err := m.object.Bind(0, device.Segment{File: m.chunk.segment, Size: m.chunk.size}, 0, m.chunk.size)
	return err
}

func (m *multicast) mapObject(context.Context) error {
	mapping, err := m.object.Map()
	if err == nil {
		m.address = mapping.Ptr
	}
	return err
}
