package transport

import (
	"encoding/binary"
	"math"
)

// Between nodes, a connection is a stream of frames in one direction. A frame is four
// little-endian 64-bit words: kind, key, offset and value. A write is followed by value bytes,
// which must fit the memory that the key names; nothing is allocated for them.
const frameSize = 32

type frameKind uint64

const (
	frameWrite frameKind = iota + 1
	frameSignal
	frameGoodbye // the sender is closing in good order, and nothing follows
)

type frame struct {
	kind   frameKind
	key    uint64
	offset int
	value  uint64
}

// payload returns the number of bytes that follow the frame.
func (f frame) payload() int {
	if f.kind == frameWrite {
		return int(f.value)
	}
	return 0
}

func (f frame) encode(to *[frameSize]byte) {
	binary.LittleEndian.PutUint64(to[0:], uint64(f.kind))
	binary.LittleEndian.PutUint64(to[8:], f.key)
	binary.LittleEndian.PutUint64(to[16:], uint64(f.offset))
	binary.LittleEndian.PutUint64(to[24:], f.value)
}

func decodeFrame(from *[frameSize]byte) (frame, error) {
	f := frame{
		kind:   frameKind(binary.LittleEndian.Uint64(from[0:])),
		key:    binary.LittleEndian.Uint64(from[8:]),
		offset: int(binary.LittleEndian.Uint64(from[16:])),
		value:  binary.LittleEndian.Uint64(from[24:]),
	}
	if f.kind < frameWrite || f.kind > frameGoodbye || f.offset < 0 || f.kind == frameWrite && (f.value == 0 || f.value > math.MaxInt) {
		return frame{}, errMalformed
	}
	return f, nil
}
