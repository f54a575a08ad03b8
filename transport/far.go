package transport

import (
	"context"
	"errors"
)

func (e *Endpoint) connectFar(_ context.Context, r route) (Connection, error) {
	return nil, r.errorf("connections between nodes: %v", errors.ErrUnsupported)
}

func (e *Endpoint) expose(*Memory, *offer) error { return nil }

// Arriving reports whether data that peer has sent may still be on its way. Once a peer has left
// the session and this is false, all its writes and signals have landed.
func (e *Endpoint) Arriving(int) bool { return false }
