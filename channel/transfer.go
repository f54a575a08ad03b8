package channel

import (
	"encoding/binary"
	"fmt"

	"github.com/goccl/goccl/fault"
)

// transferOffset is where in goccl::Watch a kernel that fails with Failure::transfer leaves the
// tags of the send and of the receive: the first two words of the label's signature.
const transferOffset = 5 * 8

// diagnoseTransfer explains a message from peer that belongs to another transfer than this rank's.
func (g *Group) diagnoseTransfer(peer int) error {
	sent, wanted := "a transfer", "one of another length or type"
	if tags := make([]byte, 16); g.dev.Read(tags, g.watch.Ptr()+transferOffset) == nil {
		sent = g.cfg.Describe(Signature{TransferMark, binary.NativeEndian.Uint64(tags)})
		wanted = g.cfg.Describe(Signature{TransferMark, binary.NativeEndian.Uint64(tags[8:])})
	}
	return &fault.Error{Kind: fault.ErrMismatch, Rank: g.Rank(), Peers: []int{peer, g.Rank()}, Detail: fmt.Sprintf(
		"rank %d sent %s, but rank %d received %s; sends and receives between two ranks must match in order", peer, sent, g.Rank(), wanted)}
}

// TransferMark is the first word of a signature that stands for one send or receive. The second
// is the tag of its messages.
const TransferMark = ^uint64(0)
