package device_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goccl/goccl/device"
)

func TestHostWaitsEndWithTheirContext(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	event, other := r.newEvent(), r.newStream()
	open := r.block(r.stream)
	r.ok(r.stream.Record(event))
	ctx, cancel := context.WithTimeout(t.Context(), slow)
	defer cancel()
	errs := []error{r.stream.Sync(ctx)}
	r.capture(other, func() {
		errs = append(errs, other.Follow(ctx, r.stream))
		r.refused("Record in a capture", other.Record(event), "capture")
		r.refused("Wait in a capture", other.Wait(event), "capture")
	})
	for _, err := range errs {
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the context's error", err)
		}
	}
	if r.idle(r.stream) || r.done(event) {
		t.Error("the stream is idle, or the event done, while a kernel runs")
	}
	r.refused("Since of an event that is not done", errorOf(event.Since(event)))
	open()
	r.sync(r.stream)
}

func TestHostFullQueue(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const launches = 20000
	r := newRig(t, "host", hostOnly)
	word, other := r.words(2), r.newStream()
	count, args := r.kernel("count"), r.pack(word)
	open := r.block(r.stream)
	var queued atomic.Int64
	finished := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && queued.Load() < launches; queued.Add(1) {
			err = errors.Join(r.stream.Launch(count, one, args), r.stream.Store(word+8, 1))
		}
		finished <- err
	}()
	r.eventually("the queue is full", func() bool {
		before := queued.Load()
		time.Sleep(slow)
		return before > 0 && queued.Load() == before
	})
	if queued.Load() == launches {
		t.Error("the queue has no bound")
	}
	r.ok(other.Follow(t.Context(), r.stream)) // none of these waits for the blocked caller
	if r.idle(r.stream) || r.idle(other) || r.stream.Capturing() {
		t.Error("wrong state behind a full queue")
	}
	open()
	r.ok(<-finished)
	r.sync(r.stream)
	r.sync(other)
	r.want(word, launches, 1)
}

// Pauses of every length meet the threads on their way from spinning to sleeping.
func TestHostLosesNoWakeUp(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	word, other := r.words(1), r.newStream()
	for pause := range 300 {
		for start := time.Now(); time.Since(start) < time.Duration(pause)*time.Microsecond; {
			runtime.Gosched()
		}
		r.launch(r.stream, "count", 2, 1, word)
		r.ok(other.Follow(t.Context(), r.stream))
		r.sync(other)
	}
	r.want(word, 600)
}

func TestHostReplayInCapture(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	word, other := r.words(1), r.newStream()
	inner := r.capture(r.stream, func() { r.launch(r.stream, "count", 2, 3, word) })
	outer := r.capture(r.stream, func() { r.ok(errors.Join(r.stream.Replay(inner), r.stream.Replay(inner))) })
	r.ok(errors.Join(inner.Close(), other.Replay(outer)))
	r.sync(other)
	r.want(word, 12)
}

func TestHostQueuingAllocatesNothing(t *testing.T) {
	r := newRig(t, "host", hostOnly)
	word := r.words(2)
	count, args := r.kernel("count"), r.pack(word)
	graph := r.capture(r.stream, func() { r.launch(r.stream, "count", 1, 1, word) })
	allocations := testing.AllocsPerRun(100, func() {
		err := errors.Join(r.stream.Launch(count, one, args), r.stream.Replay(graph), r.stream.Copy(word+8, word, 8),
			r.stream.Store(word, 0), r.stream.Sync(context.Background()))
		if err != nil {
			t.Error(err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a round", allocations)
	}
}

func BenchmarkHost(b *testing.B) {
	dev, err := device.Open("host", 0)
	if err != nil {
		b.Fatal(err)
	}
	defer dev.Close()
	module, errLoad := dev.Load(b.Context(), build(b, dev.Info().Target, portable))
	s, errStream := dev.NewStream()
	if err := errors.Join(errLoad, errStream); err != nil {
		b.Fatal(err)
	}
	nothing, _ := module.Kernel("nothing") // Launch refuses nil
	for _, batch := range []int{1, 1000} {
		b.Run(fmt.Sprintf("launches-per-sync=%d", batch), func(b *testing.B) {
			for i := 1; b.Loop(); i++ {
				err := s.Launch(nothing, one, nil)
				if err == nil && i%batch == 0 {
					err = s.Sync(context.Background())
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
