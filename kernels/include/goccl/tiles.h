// A Split for kernels whose blocks fill a pipe's slots together.
#pragma once

#include <goccl/split.h>

namespace goccl {

// Each round is one run of the message, in which the blocks' tiles lie side by side. So if the
// blocks lay the same share of their tiles side by side in a slot, only its end can be empty.
struct Tiles {
  const Split& split;
  u64 vectors;  // at most the split's

  // This block's part of a round.
  GOCCL_INLINE Span<u64> tile(u32 round) const {
    return Span<u64>{0, vectors}.piece<u64>(u64(round) * gridDim.x + blockIdx.x, split.perRound);
  }

  // Where this block's share starts in a slot, in vectors.
  GOCCL_INLINE u32 inSlot() const { return blockIdx.x * split.perShare; }

  // How many vectors all blocks together have in one share of a round.
  GOCCL_INLINE u32 gathered(u32 round, u32 share) const {
    const u32 size = Span<u64>{0, vectors}.piece<u64>(round, u64(gridDim.x) * split.perRound).size;
    return size / split.perRound * split.perShare + Span<u32>{0, size % split.perRound}.piece(share, split.perShare).size;
  }
};

}  // namespace goccl
