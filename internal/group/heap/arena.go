package heap

import "slices"

// arena is a chunk and its free list.
type arena struct {
	*Chunk
	free  []extent // in order, and never adjacent
	clean int      // from this offset on it has never been used, and holds zeros
	// adopted says that the memory is the program's, and holds one buffer.
	adopted bool
}

type extent struct{ offset, size int }

// shared reports whether the arena takes more buffers than its first, and so outlives them.
func (a *arena) shared() bool { return a.Size <= SharedChunk && !a.adopted }

// used returns how many bytes the heap has handed out of the arena.
func (a *arena) used() int {
	if a.adopted {
		return 0
	}
	bytes := a.Size
	for _, e := range a.free {
		bytes -= e.size
	}
	return bytes
}

// take places s in the first free extent that holds it, if there is one.
func (a *arena) take(s *Buffer) bool {
	i := slices.IndexFunc(a.free, func(e extent) bool { return e.size >= s.size })
	if i < 0 {
		return false
	}
	s.arena, s.offset = a, a.free[i].offset
	if a.free[i] = (extent{s.offset + s.size, a.free[i].size - s.size}); a.free[i].size == 0 {
		a.free = slices.Delete(a.free, i, i+1)
	}
	return true
}

// give adds e to the free list, merged with its neighbours.
func (a *arena) give(e extent) {
	i, _ := slices.BinarySearchFunc(a.free, e.offset, func(f extent, offset int) int { return f.offset - offset })
	end := i
	if end < len(a.free) && e.offset+e.size == a.free[end].offset {
		e.size += a.free[end].size
		end++
	}
	if i > 0 && a.free[i-1].offset+a.free[i-1].size == e.offset {
		i--
		e = extent{a.free[i].offset, a.free[i].size + e.size}
	}
	a.free = slices.Replace(a.free, i, end, e)
}
