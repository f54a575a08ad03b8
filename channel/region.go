package channel

import (
	"errors"

	"github.com/goccl/goccl/jit"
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
