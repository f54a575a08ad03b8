// The scratch through which ordinary memory travels on one node, in rounds with a barrier each.
//
// Every kernel meets its peers before it touches the stage, which shows that all ranks have
// finished the calls that used it before.
#pragma once

#include "route.h"

constexpr u32 mostNodeRanks = 64;

// A block has some slots on each rank, which its rounds use in turn. Mirrored by stage.PackArg.
struct Stage {
  static constexpr u32 slots = 3;
  Window scratch;
  u32 slotBytes, perRound;  // the latter in tokens

  GOCCL_INLINE Window slot(u32 round) const { return scratch.after((blockIdx.x * slots + round % slots) * slotBytes); }
  GOCCL_INLINE Span<u32> tokens(u32 count, u32 round) const { return blockTokens(count).piece(round, perRound); }
  GOCCL_INLINE u32 rounds(u32 count) const { return ceilDiv(ceilDiv(count, gridDim.x), perRound); }
};

// What a warp copies at a time, with Depth loads in flight in each thread.
template <int Depth>
constexpr u32 pieceBytes = onHost ? 4 << 10 : Depth * warpLanes * vectorBytes;

GOCCL_INLINE Workers thisWarp() { return {threadIdx.x % warpLanes, warpLanes}; }
