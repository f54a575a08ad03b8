package device_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/device"
)

func testStreamOrder(r *rig) {
	if !r.idle(r.stream) {
		r.Error("a new stream is not idle")
	}
	word, want := r.words(1), uint64(1)
	r.step(r.stream, word, 1, slow)
	for i := range 10000 { // more than any queue holds
		r.step(r.stream, word, i, 0)
		want = want*10 + uint64(i)
	}
	r.sync(r.stream)
	if !r.idle(r.stream) {
		r.Error("the stream is not idle after Sync")
	}
	r.want(word, want)

	// A step's digit is shifted out after 64 more, so count the launches too.
	count := r.words(1)
	for range 10000 {
		r.launch(r.stream, "places", 1, 1, count)
	}
	r.sync(r.stream)
	r.want(count, 10000*(1<<48|1<<32))
}

func testCopyAndStore(r *rig) {
	words, host := r.words(4), r.pinned(32)
	copy(host.Bytes, bytesOf(7))
	r.ok(r.stream.Copy(words, host.Ptr, 8))
	r.step(r.stream, words, 1, slow)
	r.ok(r.stream.Copy(words+8, words, 8))
	r.ok(r.stream.Copy(words+16, words, 0))
	r.ok(r.stream.Store(words+24, 1<<63|5))
	r.ok(r.stream.Copy(host.Ptr+8, words+8, 8))
	r.ok(r.stream.Store(host.Ptr+24, 1))

	flag := (*atomic.Uint64)(unsafe.Pointer(&host.Bytes[24]))
	r.eventually("the store is seen", func() bool { return flag.Load() == 1 })
	if !bytes.Equal(host.Bytes[8:16], bytesOf(71)) {
		r.Error("the store was seen before the copy ahead of it")
	}
	r.sync(r.stream)
	r.want(words, 71, 71, 0, 1<<63|5)
}

func testEvents(r *rig) {
	word, other := r.words(1), r.newStream()
	start, end := r.newEvent(), r.newEvent()
	if !r.done(start) {
		r.Error("an event that was never recorded is not done")
	}
	r.refused("Since before Record", errorOf(end.Since(start)))
	r.ok(other.Wait(start))

	r.ok(r.stream.Record(start))
	r.step(r.stream, word, 1, slow)
	r.ok(r.stream.Record(end))
	r.eventually("the event is done", func() bool { return r.done(end) })
	r.want(word, 1)
	elapsed, err := end.Since(start)
	r.ok(err)
	if elapsed < slow/2 {
		r.Errorf("Since = %v around a kernel that takes %v", elapsed, slow)
	}

	// A wait keeps to the record before it, whatever then happens to the event.
	r.step(r.stream, word, 2, slow)
	r.ok(r.stream.Record(end))
	r.ok(other.Wait(end))
	r.ok(r.newStream().Record(end))
	r.ok(end.Close())
	r.step(other, word, 3, 0)
	r.sync(other)
	r.want(word, 123)

	r.ok(end.Close())
	r.refused("Record of a closed event", r.stream.Record(end))
	r.refused("Wait for a closed event", r.stream.Wait(end))
	r.refused("Done of a closed event", errorOf(end.Done()))
}

func testFollow(r *rig) {
	word, a, b := r.words(1), r.stream, r.newStream()
	r.ok(a.Follow(r.Context(), a))
	for digit := 1; digit <= 4; digit++ {
		r.ok(a.Follow(r.Context(), b))
		r.step(a, word, digit, slow/time.Duration(digit))
		a, b = b, a
	}
	r.ok(a.Follow(r.Context(), b))
	r.sync(a)
	r.want(word, 1234)
}

func testClosedStream(r *rig) {
	word, s := r.words(1), r.newStream()
	graph := r.capture(s, func() { r.step(s, word, 9, 0) })
	r.step(s, word, 1, slow)
	r.ok(s.Close())
	r.want(word, 1)

	r.ok(s.Close())
	r.sync(s)
	if !r.idle(s) || s.Capturing() {
		r.Error("a closed stream is not at rest")
	}
	r.ok(r.stream.Follow(r.Context(), s))
	r.refused("Launch", s.Launch(r.kernel("nothing"), one, nil), "closed")
	r.refused("Copy", s.Copy(word, r.words(1), 8), "closed")
	r.refused("Store", s.Store(word, 2), "closed")
	r.refused("Record", s.Record(r.newEvent()), "closed")
	r.refused("Wait", s.Wait(r.newEvent()), "closed")
	r.refused("Follow", s.Follow(r.Context(), r.stream), "closed")
	r.refused("Replay", s.Replay(graph), "closed")
	r.refused("Capture", errorOf(s.Capture(func() error { return nil })), "closed")
	r.want(word, 1)
}

func testCloseDevice(r *rig) {
	survivor := newRig(r.T, r.name, portable)
	word := survivor.words(1)
	r.ok(r.dev.Borrow(survivor.dev.Info(), word, 8))
	event, pinned, mapping := r.newEvent(), r.pinned(8), r.mapSegments(r.segments(1)...)
	graph := r.capture(r.stream, func() { r.step(r.stream, word, 1, slow) })
	r.ok(r.stream.Replay(graph))
	r.step(r.stream, r.words(1), 1, 0)

	r.ok(r.dev.Close())
	survivor.want(word, 1)
	r.ok(errors.Join(r.dev.Close(), r.stream.Close(), event.Close(), graph.Close(), pinned.Close(), mapping.Close()))
	r.refused("Launch", r.stream.Launch(r.kernel("nothing"), one, nil))
	r.refused("Alloc", errorOf(r.dev.Alloc(8)))
	r.refused("AllocPinned", errorOf(r.dev.AllocPinned(8)))
	r.refused("NewStream", errorOf(r.dev.NewStream()))
	r.refused("NewEvent", errorOf(r.dev.NewEvent()))

	survivor.step(survivor.stream, word, 2, 0)
	survivor.sync(survivor.stream)
	survivor.want(word, 12)
}

func testAfterClose(r *rig) {
	word, image := r.words(1), build(r.T, r.dev.Info().Target, portable)
	r.ok(r.dev.Close())
	r.refused("Write", r.dev.Write(word, bytesOf(1)), "closed")
	r.refused("Read", r.dev.Read(make([]byte, 8), word), "closed")
	r.refused("Zero", r.dev.Zero(word, 8), "closed")
	r.refused("Export", errorOf(r.dev.Export(word, 8)), "closed")
	r.refused("NewSegment", errorOf(r.dev.NewSegment(r.dev.Info().Granularity)), "closed")
	r.refused("Load", errorOf(r.dev.Load(r.Context(), image)), "closed")
	r.ok(r.dev.Free(word))
}

// One rank sets itself up while another's kernel already waits for it.
func testBesideWaitingKernel(r *rig) {
	flags, other := r.pinned(24), r.newStream()
	words := (*[3]atomic.Uint64)(unsafe.Pointer(&flags.Bytes[0]))
	defer words[0].Store(1)
	r.launch(other, "await", 1, 1, flags.Ptr, (10 * time.Second).Nanoseconds())
	r.eventually("the kernel runs", func() bool { return words[1].Load() == 1 })

	var word uintptr
	var mapping *device.Mapping
	for _, step := range []struct {
		what string
		do   func()
	}{
		{"Alloc and Zero", func() { word = r.words(1 << 20) }},
		{"Write and Read", func() { r.write(word, 1); r.want(word, 1) }},
		{"AllocPinned", func() { r.ok(r.pinned(4 << 20).Close()) }},
		{"MapSegments", func() { mapping = r.mapSegments(r.segments(1, 1)...) }},
		{"NewStream", func() { r.stream = r.newStream() }},
		{"a kernel's first launch", func() { r.step(r.stream, word, 2, 0) }},
		{"a graph", func() { r.ok(r.stream.Replay(r.capture(r.stream, func() { r.step(r.stream, word, 3, 0) }))) }},
		{"Copy and Store", func() { r.ok(errors.Join(r.stream.Copy(mapping.Ptr, word, 8), r.stream.Store(mapping.Ptr+8, 4))) }},
		{"Sync", func() { r.sync(r.stream); r.want(mapping.Ptr, 123, 4) }},
		{"releasing memory", func() { r.ok(errors.Join(r.dev.Free(word), mapping.Close())) }},
	} {
		if step.do(); r.idle(other) {
			r.Fatalf("%s waited for the kernel", step.what)
		}
	}
	words[0].Store(1)
	r.sync(other)
	if words[2].Load() != 1 {
		r.Error("the kernel never saw the host's store")
	}
}

func testGoroutines(r *rig) {
	const goroutines, rounds = 8, 10
	count := r.words(1)
	places, args, step := r.kernel("places"), r.pack(count), r.kernel("step")
	var group errgroup.Group
	for range goroutines {
		group.Go(func() error {
			for range rounds {
				if err := errors.Join(r.stream.Launch(places, one, args), useEverything(r, step)); err != nil {
					return err
				}
			}
			return r.stream.Sync(r.Context())
		})
	}
	r.ok(group.Wait())
	r.want(count, goroutines*rounds*(1<<48|1<<32))
}

// useEverything makes, uses and releases one of each thing. It may run on any goroutine.
func useEverything(r *rig, step device.Kernel) error {
	word, errAlloc := r.dev.Alloc(8)
	s, errStream := r.dev.NewStream()
	event, errEvent := r.dev.NewEvent()
	if err := errors.Join(errAlloc, errStream, errEvent); err != nil {
		return err
	}
	launch := func() error { return s.Launch(step, one, bytesOf(uint64(word), 2, 0)) }
	graph, err := s.Capture(launch)
	if err != nil {
		return err
	}
	got := make([]byte, 8)
	err = errors.Join(r.dev.Write(word, bytesOf(1)), launch(), s.Follow(r.Context(), r.stream), s.Replay(graph),
		s.Record(event), r.stream.Wait(event), s.Sync(r.Context()), r.dev.Read(got, word),
		graph.Close(), event.Close(), s.Close(), r.dev.Free(word))
	if err == nil && !bytes.Equal(got, bytesOf(122)) {
		return fmt.Errorf("read %v, want the word 122", got)
	}
	return err
}
