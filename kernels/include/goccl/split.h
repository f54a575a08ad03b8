// How a message is divided among blocks, rounds and ranks.
#pragma once

#include <goccl/base.h>

namespace goccl {

// A run of vectors.
template <class Index>
struct Span {
  Index start, size;

  // Piece i, when the span is cut into pieces of this size. Late pieces may be short or empty.
  template <class Small>
  GOCCL_INLINE Span piece(Small i, Small each) const {
    const Index offset = lesser<Index>(Index(i) * each, size);
    return {start + offset, lesser<Index>(each, size - offset)};
  }
};

// Each block takes a run of the message, and works through it in rounds that fit its part of the
// scratch. Go does the divisions, which are slow on a GPU. Mirrored by algorithms.Split.
struct Split {
  u64 count;     // elements
  u64 vectors;   // the last may be partial
  u64 perBlock;  // vectors
  u32 perRound;  // vectors; perShare times the number of shares
  u32 perShare;  // vectors
  u32 rounds;    // at least 1

  GOCCL_INLINE Span<u64> round(u32 i) const {
    return Span<u64>{0, vectors}.piece<u64>(blockIdx.x, perBlock).piece(i, perRound);
  }
};

}  // namespace goccl
