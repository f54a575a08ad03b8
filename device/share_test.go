package device_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/goccl/goccl/device"
)

func testSegments(r *rig) {
	unit := uintptr(r.dev.Info().Granularity)
	segments := r.segments(1, 2)
	forward, backward := r.mapSegments(segments[0], segments[1]), r.mapSegments(segments[1], segments[0])
	for _, s := range segments {
		r.ok(s.File.Close()) // still the caller's, and the mappings do not need it
	}
	r.ok(r.dev.CheckRange(forward.Ptr, int(3*unit)))
	r.write(forward.Ptr+unit-8, 1, 2) // across the joint
	r.step(r.stream, forward.Ptr+unit, 3, 0)
	r.sync(r.stream)
	r.ok(forward.Close())
	r.ok(forward.Close())
	r.want(backward.Ptr+3*unit-8, 1)
	r.want(backward.Ptr, 23)
}

func testBadSegments(r *rig) {
	unit := r.dev.Info().Granularity
	for _, size := range []int{0, -unit, unit + 1, 1 << 46} {
		r.refused(fmt.Sprintf("NewSegment(%d)", size), errorOf(r.dev.NewSegment(size)))
	}
	segments := r.segments(1, 1)
	good, closed := segments[0], segments[1]
	r.ok(closed.File.Close())
	for what, bad := range map[string]device.Segment{
		"no file":       {Size: unit},
		"a closed file": closed,
		"no size":       {File: good.File},
		"an odd size":   {File: good.File, Size: unit - 1},
		"too large":     {File: good.File, Size: 2 * unit},
	} {
		r.refused(what, errorOf(r.dev.MapSegments([]device.Segment{good, bad})))
	}
	r.refused("no segments", errorOf(r.dev.MapSegments(nil)))
	r.refused("Export of null", errorOf(r.dev.Export(0, 8)))
	r.refused("Export past the end", errorOf(r.dev.Export(r.words(1), 1<<40)))
	r.refused("Export of a negative size", errorOf(r.dev.Export(r.words(1), -1)))
	r.refused("an offset past the end", errorOf(r.dev.Import(&device.Export{Segments: segments[:1], Offset: unit})))
	r.refused("Import(nil)", errorOf(r.dev.Import(nil)))
	r.refused("an empty export", errorOf(r.dev.Import(&device.Export{})))
	r.refused("a damaged handle", errorOf(r.dev.Import(&device.Export{IPC: []byte{1}})))
	r.refused("a negative offset", errorOf(r.dev.Import(&device.Export{Segments: segments[:1], Offset: -8})))
}

func testExportAlloc(r *rig) {
	r.words(5) // so that the next is not first in whatever they share
	for _, words := range []int{100, 1 << 19} {
		base := r.words(words)
		r.exchange(base + uintptr(8*words) - 40)
	}
}

func testExportMapping(r *rig) {
	unit := uintptr(r.dev.Info().Granularity)
	m := r.mapSegments(r.segments(1, 2, 1, 1)...)
	r.exchange(m.Ptr + 8)
	r.exchange(m.Ptr + 3*unit - 8) // from the second segment into the third
}

func testBorrow(r *rig) {
	owner := newRig(r.T, r.name, portable)
	r.ok(r.dev.Reach(owner.dev.Info()))
	r.refused("a peer of another kind", r.dev.Reach(device.Info{Target: device.Target{Kind: "abacus"}}), "abacus")
	for _, word := range []uintptr{owner.words(1), owner.mapSegments(owner.segments(1)...).Ptr} {
		owner.write(word, 4)
		r.ok(r.dev.Borrow(owner.dev.Info(), word, 8))
		r.step(r.stream, word, 2, 0)
		r.sync(r.stream)
		owner.want(word, 42)
	}
}

const importerJob = "DEVICE_TEST_IMPORT"

// job is an export on its way to a child process. The descriptors are its files from 3 on.
type job struct {
	Device string
	Sizes  []int
	IPC    []byte
	Offset int
}

// exchange has another process read and change the two words at ptr.
func (r *rig) exchange(ptr uintptr) {
	r.Helper()
	r.write(ptr-8, 1, 2, 3, 4)
	export, err := r.dev.Export(ptr, 16)
	r.ok(err)
	defer export.Close()
	self, err := os.Executable()
	r.ok(err)
	child := exec.CommandContext(r.Context(), self)
	j := job{Device: r.importer, IPC: export.IPC, Offset: export.Offset}
	for _, s := range export.Segments {
		j.Sizes = append(j.Sizes, s.Size)
		child.ExtraFiles = append(child.ExtraFiles, s.File)
	}
	text, err := json.Marshal(j)
	r.ok(err)
	child.Env = append(os.Environ(), importerJob+"="+string(text))
	if output, err := child.CombinedOutput(); err != nil {
		r.Fatalf("the importing process: %v: %s", err, output)
	}
	r.want(ptr-8, 1, 20, 30, 4)
}

func runImporter(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	dev, err := device.Open(j.Device, 0)
	if err != nil {
		return err
	}
	export := &device.Export{IPC: j.IPC, Offset: j.Offset}
	for i, size := range j.Sizes {
		export.Segments = append(export.Segments, device.Segment{File: os.NewFile(uintptr(3+i), "segment"), Size: size})
	}
	m, err := dev.Import(export)
	if err != nil {
		return err
	}
	export.Close()
	got := make([]byte, 16)
	if err := errors.Join(dev.CheckRange(m.Ptr, 16), dev.Read(got, m.Ptr)); err != nil {
		return err
	}
	if !bytes.Equal(got, bytesOf(2, 3)) {
		return fmt.Errorf("read %v, want the words 2 and 3", got)
	}
	return errors.Join(dev.Write(m.Ptr, bytesOf(20, 30)), m.Close(), dev.Close())
}
