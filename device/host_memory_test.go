package device_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

// holdings counts what host devices have taken from the system.
type holdings struct{ threads, descriptors, mappings int }

func (r *rig) holdings() holdings {
	r.Helper()
	return holdings{len(r.threads()), len(r.descriptors()), bytes.Count(r.proc("/proc/self/maps"), []byte("memfd:goccl-"))}
}

func (r *rig) proc(path string) []byte {
	r.Helper()
	text, err := os.ReadFile(path)
	r.ok(err)
	return text
}

func (r *rig) threads() []string {
	tasks, _ := filepath.Glob("/proc/self/task/*")
	return slices.DeleteFunc(tasks, func(task string) bool {
		name, _ := os.ReadFile(task + "/comm") // it may just have ended
		return !bytes.HasPrefix(name, []byte("goccl-"))
	})
}

func (r *rig) descriptors() []string {
	links, _ := filepath.Glob("/proc/self/fd/*")
	return slices.DeleteFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return !strings.Contains(target, "memfd:goccl-")
	})
}

func TestHostCloseLeavesNothing(t *testing.T) {
	r := newRig(t, "host:check", hostOnly)
	word, pinned, segments := r.words(1), r.pinned(8), r.segments(1, 2)
	large, mapping := r.words(1<<20), r.mapSegments(segments...)
	export, err := r.dev.Export(mapping.Ptr, 8)
	r.ok(err)
	imported, err := r.dev.Import(export)
	r.ok(err)
	r.refused("a bad offset", errorOf(r.dev.Import(&device.Export{Segments: segments, Offset: 1 << 30})), "offset")
	export.Close()
	r.ok(errors.Join(segments[0].File.Close(), segments[1].File.Close()))
	r.launch(r.stream, "count", 5, 4, word)
	r.sync(r.stream)
	if held := r.holdings(); held.threads < 5 || held.descriptors == 0 || held.mappings == 0 {
		t.Fatalf("the test cannot see what the device holds: %+v", held)
	}
	for _, link := range r.descriptors() {
		var fd uintptr
		r.ok(errorOf(fmt.Sscan(filepath.Base(link), &fd)))
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC == 0 {
			t.Errorf("child processes would inherit descriptor %d: %v", fd, err)
		}
	}

	r.ok(r.dev.Close())
	r.refused("pinned memory is still mapped", unix.Msync(pinned.Bytes, unix.MS_ASYNC))
	r.eventually("all is released", func() bool { return r.holdings() == holdings{} })
	r.ok(errors.Join(r.dev.Free(word), r.dev.Free(large), mapping.Close(), imported.Close(), pinned.Close()))
}

func TestHostStreamsReturnTheirStacks(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	word := r.words(1)
	size := func() (pages int) {
		r.ok(errorOf(fmt.Sscan(string(r.proc("/proc/self/statm")), &pages)))
		return pages * os.Getpagesize()
	}
	before := size()
	for range 8 {
		s := r.newStream()
		r.launch(s, "count", 2, 500, word)
		r.launch(s, "count", 4, 1024, word) // 1 GiB of address space
		r.ok(s.Close())
	}
	if grown := size() - before; grown > 1<<30 {
		t.Errorf("the address space grew by %d MiB", grown>>20)
	}
}

func TestHostIdleThreadsSleep(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	r.launch(r.stream, "count", 3, 1, r.words(1))
	r.sync(r.stream)
	r.eventually("all three threads stay asleep", func() bool {
		for range 5 {
			time.Sleep(time.Millisecond)
			asleep := slices.DeleteFunc(r.threads(), func(task string) bool {
				stat, _ := os.ReadFile(task + "/stat")
				return !bytes.Contains(stat, []byte(") S "))
			})
			if len(asleep) != 3 {
				return false
			}
		}
		return true
	})
}

// backed returns how many bytes of memory are behind the file that holds ptr.
func (r *rig) backed(ptr uintptr) int64 {
	r.Helper()
	export, err := r.dev.Export(ptr, 1)
	r.ok(err)
	defer export.Close()
	var stat unix.Stat_t
	r.ok(unix.Fstat(int(export.Segments[0].File.Fd()), &stat))
	return stat.Blocks * 512
}

func TestHostMemoryIsSparse(t *testing.T) {
	const size = 6 << 30
	r := newRig(t, "host", hostOnly)
	ptr, err := r.dev.Alloc(size)
	r.ok(err)
	r.launch(r.stream, "count", 3, 1, ptr+size-8)
	r.ok(r.stream.Copy(ptr, ptr+size-8, 8))
	r.sync(r.stream)
	r.want(ptr, 3)
	if backed := r.backed(ptr); backed > 8<<20 {
		t.Errorf("two words took %d bytes", backed)
	}
}

func TestHostSmallAllocationsShareDescriptors(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	var words []uintptr
	for i := range 3000 {
		words = append(words, r.words(1))
		r.write(words[i], uint64(i))
	}
	if held := r.holdings(); held.descriptors > 3 {
		t.Errorf("3000 words hold %+v", held)
	}
	for i := 1; i < len(words); i++ {
		r.want(words[i], uint64(i))
		r.ok(r.dev.Free(words[i]))
	}
	if backed := r.backed(words[0]); backed > 2<<20 {
		t.Errorf("one word keeps %d bytes", backed)
	}
	r.refused("freed memory", r.dev.CheckRange(words[1], 8), "freed")
	r.refused("a word too many", r.dev.CheckRange(words[0], 16), "past the end")
	r.ok(r.dev.Free(words[0]))
	if held := r.holdings(); held.descriptors != 0 {
		t.Errorf("no allocations hold %+v", held)
	}

	for range 200 { // fills several slabs
		ptr, err := r.dev.Alloc(1 << 20)
		r.ok(err)
		r.write(ptr+1<<20-8, 1)
	}
}

func TestHostUsesAnyMappedMemory(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	slice := make([]uint64, 3000)
	var pinner runtime.Pinner
	pinner.Pin(&slice[0])
	defer pinner.Unpin()
	ptr := uintptr(unsafe.Pointer(&slice[1]))
	r.ok(r.dev.CheckRange(ptr, 8*2999))
	r.launch(r.stream, "count", 2, 1, ptr)
	r.sync(r.stream)
	if slice[1] != 2 {
		t.Errorf("the slice holds %d, want 2", slice[1])
	}
	r.refused("Export of a slice", errorOf(r.dev.Export(ptr, 8)), "Alloc")
	r.refused("Export of pinned memory", errorOf(r.dev.Export(r.pinned(8).Ptr, 8)), "Alloc")

	page := uintptr(os.Getpagesize())
	base, err := unix.MmapPtr(-1, 0, nil, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	r.ok(err)
	r.ok(unix.MunmapPtr(unsafe.Add(base, page), page))
	r.ok(r.dev.CheckRange(uintptr(base)+1, int(page)-1))
	r.refused("a byte in a hole", r.dev.CheckRange(uintptr(base)+1, int(page)), "not all mapped")
	r.refused("a range over a hole", r.dev.CheckRange(uintptr(base), int(3*page)), "not all mapped")
	r.ok(errors.Join(unix.MunmapPtr(base, page), unix.MunmapPtr(unsafe.Add(base, 2*page), page)))
}

func TestHostModules(t *testing.T) {
	first := newRig(t, "host", portable)
	before := first.holdings().mappings
	second := newRig(t, "host", portable)
	if after := first.holdings().mappings; after != before {
		t.Errorf("loading the same image again took the mappings from %d to %d", before, after)
	}

	// This image's descriptor has the same number as the first's had, and so do its symbols.
	other := newRig(t, "host", hostOnly)
	word := other.words(1)
	other.launch(other.stream, "relay", 1, 1, word, 0, 1, 5)

	// A queued kernel outlives the handles that loaded it.
	open := other.block(other.stream)
	first.step(other.stream, word, 1, 0)
	first.ok(errors.Join(first.dev.Close(), second.dev.Close()))
	open()
	other.sync(other.stream)
	other.want(word, 51)

	other.ok(other.dev.Close())
	last := newRig(t, "host", hostOnly)
	last.refused("an unloaded kernel", last.stream.Launch(first.kernel("nothing"), one, nil), "closed")
}

func TestHostRefusals(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	if _, err := r.dev.WrapStream(1); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("WrapStream: got %v, want ErrUnsupported", err)
	}
	cut := *build(t, r.dev.Info().Target, portable)
	cut.Code = cut.Code[:len(cut.Code)/2]
	r.refused("half an image", errorOf(r.dev.Load(t.Context(), &cut)), "build it again")

	huge := jit.Source{Text: "struct Huge { char c[40000]; }; __global__ void k(Huge) {}", Kernels: []string{"k"}}
	r.refused("huge parameters", errorOf(r.dev.Load(t.Context(), build(t, cut.Target, huge))), "40000")

	// Embedding gives these a type that the host device does not know.
	r.refused("a foreign kernel", r.stream.Launch(struct{ device.Kernel }{}, one, nil), "another kind")
	r.refused("a foreign event", r.stream.Record(struct{ device.Event }{}), "another kind")
	r.refused("a foreign graph", r.stream.Replay(struct{ device.Graph }{}), "another kind")
	r.refused("a foreign stream", r.stream.Follow(t.Context(), struct{ device.Stream }{}), "another kind")
}
