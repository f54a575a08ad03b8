// The scratch through which ordinary memory travels on one node, in rounds with a barrier each.
// The norm uses it too: kit.Stage says how calls keep out of each other's way.
#pragma once

#include "route.h"

constexpr u32 mostNodeRanks = 64;

// A block has some slots on each rank, which its rounds use in turn. Mirrored by stage.PackArg.
template <u32 Slots>
struct Stage {
  Window scratch;
  u32 slotBytes, perRound;  // the latter in tokens

  GOCCL_INLINE Window slot(u32 round) const { return scratch.after((blockIdx.x * Slots + round % Slots) * slotBytes); }
  GOCCL_INLINE Span<u32> tokens(u32 count, u32 round) const { return blockTokens(count).piece(round, perRound); }
  GOCCL_INLINE u32 rounds(u32 count) const { return ceilDiv(ceilDiv(count, gridDim.x), perRound); }
};

// What a warp copies at a time, with Depth loads in flight in each thread.
template <int Depth>
constexpr u32 pieceBytes = onHost ? 4 << 10 : Depth * warpLanes * vectorBytes;

GOCCL_INLINE Workers thisWarp() { return {threadIdx.x % warpLanes, warpLanes}; }
