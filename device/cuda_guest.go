package device

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/goccl/goccl/internal/sys/cudrv"
)

// Guest queues work on CUstreams that it does not keep: unlike one given to WrapStream, such a
// stream may be destroyed as soon as Visit returns. The price is an event after each launch.
type Guest struct {
	stream *cudaStream
	link   cudrv.Event // recorded at the end of the latest Visit that was captured

	mu        sync.Mutex // one visit at a time
	marked    bool       // the stream's mark was recorded during this visit
	markedOn  cudrv.Stream
	linkedIn  uint64 // the ID of the capture in which link was recorded
	linkedOn  cudrv.Stream
	capturing atomic.Bool
	captured  atomic.Bool
}

// NewGuest returns a guest on a GPU. It lasts until the device is closed.
func NewGuest(dev Device) (*Guest, error) {
	d, ok := dev.(*cudaDevice)
	if !ok {
		return nil, fmt.Errorf("%w: only a GPU has CUDA streams; use NewStream", errors.ErrUnsupported)
	}
	link, err := d.ctx.NewUntimedEvent()
	if err != nil {
		return nil, err
	}
	g := &Guest{link: link}
	if err := d.own(g, &Mapping{release: d.releaser(g, func() error { return d.ctx.DestroyEvent(link) })}); err != nil {
		return nil, err
	}
	g.stream = &cudaStream{guest: g}
	if _, err := d.adopt(g.stream); err != nil {
		return nil, err
	}
	return g, nil
}

// Visit calls queue with a stream that stands for the CUstream handle until queue returns. It is
// the same Stream at every visit: afterwards it can still be waited for, but takes no work.
//
// The work follows that of earlier visits, or under capture that of earlier visits in the same
// capture. For the per-thread default stream, the goroutine must be locked to its thread.
func (g *Guest) Visit(handle uintptr, queue func(Stream) error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.stream
	if s.closed.Load() {
		return errCUDAClosed
	}
	s.handle = cudrv.Stream(handle)
	capturing, err := s.ctx.Capturing(s.handle)
	if err != nil {
		return fmt.Errorf("cannot use stream %#x: %w; pass a live stream of GPU %d", handle, err, s.ctx.info.Ordinal)
	}
	if capturing {
		return g.visitCapture(queue)
	}
	if s.handle != g.markedOn || s.handle == cudrv.PerThread {
		if err := s.ctx.Wait(s.handle, s.mark); err != nil {
			return err
		}
	}
	g.marked = false
	if err := queue(s); err != nil || g.marked {
		return err
	}
	return g.noteWork()
}

func (g *Guest) visitCapture(queue func(Stream) error) error {
	s := g.stream
	g.captured.Store(true)
	s.dev.captured.Store(true)
	g.capturing.Store(true)
	defer g.capturing.Store(false)
	id := s.ctx.CaptureID(s.handle)
	if id != 0 && id == g.linkedIn && s.handle != g.linkedOn {
		if err := s.ctx.Wait(s.handle, g.link); err != nil {
			return err
		}
	}
	if err := queue(s); err != nil {
		return err
	}
	g.linkedIn, g.linkedOn = id, s.handle
	return s.ctx.Record(s.handle, g.link)
}

// noteWork records the stream's mark, an event, after the work just queued, unless that was captured.
func (g *Guest) noteWork() error {
	if g.capturing.Load() {
		return nil
	}
	s := g.stream
	g.marked, g.markedOn = true, s.handle
	return s.ctx.Record(s.handle, s.mark)
}

// Captured reports whether a visit has ever been captured in a graph.
func (g *Guest) Captured() bool { return g.captured.Load() }

// AwaitReplays waits for the graphs that visits were captured into. Nothing tells where those are
// replayed, so if there has been a capture it waits for all the work on the GPU.
func (g *Guest) AwaitReplays() error {
	if !g.captured.Load() {
		return nil
	}
	return g.stream.ctx.Synchronize()
}
