package device_test

import (
	"bytes"
	"math"
	"math/rand/v2"
)

func testMemory(r *rig) {
	random := rand.NewChaCha8([32]byte{})
	contents := map[uintptr][]byte{}
	for _, size := range []int{1, 7, 255, 256, 4096, 4097, 1 << 20, 1<<20 + 1, 3<<20 + 5} {
		ptr, err := r.dev.Alloc(size)
		r.ok(err)
		if ptr == 0 || ptr%256 != 0 {
			r.Errorf("Alloc(%d) = %#x, which is not aligned", size, ptr)
		}
		r.ok(r.dev.CheckRange(ptr, size))
		r.ok(r.dev.CheckRange(ptr+uintptr(size-1), 1))
		data := make([]byte, size)
		_, _ = random.Read(data)
		r.ok(r.dev.Write(ptr, data))
		r.ok(r.dev.Zero(ptr+uintptr(size/3), size/2))
		clear(data[size/3:][:size/2])
		contents[ptr] = data
	}
	for ptr, want := range contents { // freeing one must leave the others as they are
		got := make([]byte, len(want))
		r.ok(r.dev.Read(got, ptr))
		if !bytes.Equal(got, want) {
			r.Errorf("the allocation of %d bytes holds the wrong data", len(want))
		}
		r.ok(r.dev.Free(ptr))
	}

	empty, err := r.dev.Alloc(0)
	r.ok(err)
	r.ok(r.dev.Write(empty, nil))
	r.ok(r.dev.Read(nil, empty))
	r.ok(r.dev.Zero(empty, 0))
	r.ok(r.dev.Free(empty))
}

func testPinned(r *rig) {
	p := r.pinned(5000)
	if !bytes.Equal(p.Bytes, make([]byte, 5000)) {
		r.Fatal("pinned memory is not 5000 cleared bytes")
	}
	r.ok(r.dev.CheckRange(p.Ptr, 5000))
	copy(p.Bytes[4992:], bytesOf(4))
	r.step(r.stream, p.Ptr+4992, 2, 0)
	r.sync(r.stream)
	if !bytes.Equal(p.Bytes[4992:], bytesOf(42)) {
		r.Errorf("Go sees %v, want the word 42", p.Bytes[4992:])
	}
	r.ok(p.Close())
	r.ok(p.Close())
}

func testBadMemory(r *rig) {
	for _, size := range []int{-1, 1 << 46, math.MaxInt} {
		r.refused("Alloc of an impossible size", errorOf(r.dev.Alloc(size)))
	}
	for _, size := range []int{-1, 0} {
		r.refused("AllocPinned of an impossible size", errorOf(r.dev.AllocPinned(size)))
	}
	ptr := r.words(8)
	r.refused("a null range", r.dev.CheckRange(0, 8))
	r.refused("an unmapped range", r.dev.CheckRange(4096, 8))
	r.refused("a negative size", r.dev.CheckRange(ptr, -1))
	r.refused("a range past the end", r.dev.CheckRange(ptr, 1<<40))
	r.refused("a range that wraps", r.dev.CheckRange(math.MaxUint64-7, 16))
	r.refused("Write to null", r.dev.Write(0, bytesOf(1)))
	r.refused("Read from null", r.dev.Read(make([]byte, 8), 0))
	r.refused("Zero at null", r.dev.Zero(0, 8))
	r.refused("Zero of a negative size", r.dev.Zero(ptr, -1))
	r.refused("Copy to null", r.stream.Copy(0, ptr, 8))
	r.refused("Copy from null", r.stream.Copy(ptr, 0, 8))
	r.refused("Copy of a negative size", r.stream.Copy(ptr, ptr+32, -1))
	r.refused("Store to null", r.stream.Store(0, 1))
	r.refused("an unaligned Store", r.stream.Store(ptr+4, 1))
	r.refused("Free of an interior pointer", r.dev.Free(ptr+8))

	r.want(ptr, 0, 0, 0, 0, 0, 0, 0, 0)
	r.ok(r.dev.Free(ptr))
	r.refused("a second Free", r.dev.Free(ptr))
}
