package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/goccl/goccl/device"
)

// chunk is one segment from each rank of a node, mapped side by side.
type chunk struct {
	Window
	size    int
	segment *os.File // this rank's
	mapping *device.Mapping
	// users are closed before the chunk, latest first: registrations and multicast bindings.
	users   []io.Closer
	binding atomic.Pointer[binding] // to the switch; nil until that is tried
}

// newChunk is a step of a set-up. size is a multiple of every device's granularity.
func (g *Group) newChunk(ctx context.Context, size int) (*chunk, error) {
	c := &chunk{size: size}
	var err error
	c.segment, err = g.dev.NewSegment(size)
	if err = g.Agree(ctx, "create a segment", err); err == nil {
		err = g.Agree(ctx, "map the segments", g.mapChunk(ctx, c))
	}
	if err != nil {
		_ = c.close() // the first error is the cause
		return nil, err
	}
	return c, nil
}

func (g *Group) mapChunk(ctx context.Context, c *chunk) error {
	// A new tag each time keeps out what a failed attempt left unread.
	g.heap.exchanges++
	tag := tagSegment + g.heap.exchanges
	for _, peer := range g.node() {
		if peer == g.Rank() {
			continue
		}
		if err := g.endpoint.SendFiles(ctx, peer, tag, nil, []*os.File{c.segment}); err != nil {
			g.Abort(err) // the peer is waiting for the segment, not at a meeting
			return err
		}
	}
	segments := make([]device.Segment, g.NodeRanks())
	var received device.Export
	defer received.Close()
	for place, peer := range g.node() {
		segments[place] = device.Segment{File: c.segment, Size: c.size}
		if peer == g.Rank() {
			continue
		}
		file, err := g.recvFile(ctx, peer, tag)
		if err != nil {
			return err
		}
		segments[place].File = file
		received.Segments = append(received.Segments, segments[place])
	}
	var err error
	if c.mapping, err = g.dev.MapSegments(segments); err == nil {
		c.Window = Window{c.mapping.Ptr, uintptr(c.size)}
	}
	return err
}

// recvFile receives a parcel that must hold one file.
func (g *Group) recvFile(ctx context.Context, peer, tag int) (*os.File, error) {
	_, files, err := g.endpoint.RecvFiles(ctx, peer, tag)
	if err != nil {
		return nil, err
	}
	if len(files) == 1 {
		return files[0], nil
	}
	for _, file := range files {
		_ = file.Close()
	}
	return nil, fmt.Errorf("rank %d sent %d files in place of one; run one version of goccl on all ranks", peer, len(files))
}

func (c *chunk) close() error {
	var errs []error
	for _, user := range slices.Backward(c.users) {
		errs = append(errs, user.Close())
	}
	c.users = nil
	if c.mapping != nil {
		errs = append(errs, c.mapping.Close())
	}
	if c.segment != nil {
		errs = append(errs, c.segment.Close())
	}
	return errors.Join(errs...)
}

// granularity returns a segment size that suits every rank's device.
func (g *Group) granularity() int {
	unit := 1
	for rank := range g.Size() {
		unit = max(unit, g.endpoint.Device(rank).Granularity) // all are powers of two
	}
	return unit
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
