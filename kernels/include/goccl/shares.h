// Moving the shares of a round, one for each rank of the node.
#pragma once

#include <goccl/call.h>
#include <goccl/vector.h>

namespace goccl {

// Vectors of each rank that a thread handles at once, to keep about eight loads in flight.
#ifdef GOCCL_NODE_RANKS
constexpr int shareDepth = GOCCL_NODE_RANKS <= 2 ? 4 : GOCCL_NODE_RANKS <= 4 ? 2 : 1;
#else
constexpr int shareDepth = 1;
#endif

// A round of size vectors is cut into shares of share vectors. Does store(place, i, load(place, i))
// for vector i of every other rank's share; thread i mod blockDim.x has it. On a GPU a thread
// starts the loads for several ranks before it stores.
template <class Load, class Store>
GOCCL_INLINE void otherShares(const Call& call, u32 size, u32 share, Load load, Store store) {
  constexpr int batch = onHost ? 1 : 8 / shareDepth - 1;
  const auto exists = [&](int step, u32 i) { return step < call.ranks() && i < share && call.after(step) * share + i < size; };
  for (int first = 1; first < call.ranks(); first += batch) {
    GOCCL_NO_UNROLL
    for (u32 start = threadIdx.x; start < share; start += shareDepth * blockDim.x) {
      Vector v[batch * shareDepth];
      const auto each = [&](auto f) {
        GOCCL_UNROLL
        for (int j = 0; j < batch * shareDepth; ++j) {
          const int step = first + j % batch;
          const u32 i = start + j / batch * blockDim.x;
          if (exists(step, i)) f(call.after(step), i, v[j]);
        }
      };
      each([&](int p, u32 i, Vector& v) { v = load(p, i); });
      each([&](int p, u32 i, Vector& v) { store(p, i, v); });
    }
  }
}

}  // namespace goccl
