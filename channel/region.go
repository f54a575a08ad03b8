package channel

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/goccl/goccl/jit"
	"github.com/goccl/goccl/transport"
)

// Region is a range of this rank's device memory: symmetric memory, or any part of a plain or a
// virtual-memory allocation. As a kernel's parameter it is a goccl::Region.
type Region struct {
	Ptr  uintptr
	Size int
}

// PackArg implements [jit.Packer].
func (r Region) PackArg(args *jit.Args) {
	args.Ptr(r.Ptr)
	args.Uint64(uint64(r.Size))
}

// Region returns this rank's copy.
func (s *Symmetric) Region() Region { return Region{s.Ptr(), s.Size()} }

// Memory is what one end of a channel works on. The group registers it. It must stay allocated
// until both ends are closed; the two ends' sizes may differ.
type Memory struct {
	Data Region
	// Scratch, if it is not empty, takes the peer's packets or, on a port channel, all its puts.
	Scratch Region
}

func (m Memory) inbox() Region {
	if m.Scratch.Size > 0 {
		return m.Scratch
	}
	return m.Data
}

// label describes a region to a peer.
type label struct {
	Size   int    `json:",omitempty"`
	Key    uint64 `json:",omitempty"` // of its registration, or else
	Arena  uint64 `json:",omitempty"` // where it lies in the symmetric heap
	Offset int    `json:",omitempty"`
}

// locate returns the label of a region in the symmetric heap, which node peers already map.
func (h *heap) locate(place int, r Region) (label, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		if offset := r.Ptr - a.At(place); offset < uintptr(a.size) && r.Size <= a.size-int(offset) {
			return label{Size: r.Size, Arena: a.id, Offset: int(offset)}, true
		}
	}
	return label{}, false
}

// resolve undoes the locate of the rank at a place.
func (h *heap) resolve(place int, l label) (Region, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, a := range h.arenas {
		if a.id == l.Arena && l.Offset <= a.size && l.Size <= a.size-l.Offset {
			return Region{a.At(place) + uintptr(l.Offset), l.Size}, nil
		}
	}
	return Region{}, errors.New("the peer's symmetric buffer has been freed here; keep it until both ends are closed")
}

// registry lets links share registrations and mappings, each of which costs descriptors.
type registry struct {
	mu       sync.Mutex
	lastKey  uint64
	own      map[Region]*registration
	received map[receivedKey]*received
}

type registration struct {
	*transport.Memory
	key   uint64
	users int
}

type receivedKey struct {
	peer int
	key  uint64
}

type received struct {
	*transport.Remote
	key   receivedKey
	users int
}

func (r *registry) register(e *transport.Endpoint, region Region) (*registration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.own[region] == nil {
		m, err := e.Register(region.Ptr, region.Size)
		if err != nil {
			return nil, err
		}
		r.lastKey++
		r.own[region] = &registration{Memory: m, key: r.lastKey}
	}
	r.own[region].users++
	return r.own[region], nil
}

func (r *registry) deregister(m *registration) error {
	r.mu.Lock()
	m.users--
	last := m.users == 0
	if last {
		delete(r.own, Region{m.Ptr(), m.Size()})
	}
	r.mu.Unlock()
	if last {
		return m.Close()
	}
	return nil
}

// reuse returns a peer's memory that another link has received, or nil.
func (r *registry) reuse(key receivedKey) *received {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.received[key]
	if m != nil {
		m.users++
	}
	return m
}

func (r *registry) receive(ctx context.Context, e *transport.Endpoint, key receivedKey, tag, size int) (*received, error) {
	remote, err := e.Receive(ctx, key.peer, tag)
	if err != nil {
		return nil, err
	}
	if remote.Size() != size {
		err := fmt.Errorf("the peer shared %d bytes in place of %d; run one version of goccl on all ranks", remote.Size(), size)
		return nil, errors.Join(err, remote.Close())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received[key] = &received{remote, key, 1}
	return r.received[key], nil
}

func (r *registry) drop(m *received) error {
	r.mu.Lock()
	m.users--
	last := m.users == 0
	if last && r.received[m.key] == m {
		delete(r.received, m.key)
	}
	r.mu.Unlock()
	if last {
		return m.Close()
	}
	return nil
}
