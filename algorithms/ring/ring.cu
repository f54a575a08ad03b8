// Each rank's share of the message goes round the ring twice: first gathering every rank's term,
// and then, finished, to be copied out.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;
using Sums = Partials<T, GOCCL_OP>;

// The message is cut into runs of one size, which go to the shares round robin.
// So an element's share, and with it the order of its terms, does not depend on the count.
constexpr u32 run = 4096 / vectorBytes;

struct Ring {
  u64 whole;  // vectors that every share has
  u32 rest;   // vectors left over
  u32 position, size;

  GOCCL_INLINE u64 length(u32 share) const { return whole + Span<u32>{0, rest}.piece(share, run).size; }
  GOCCL_INLINE u64 vector(u32 share, u64 i) const { return (i / run * size + share) * run + i % run; }
  GOCCL_INLINE u32 shareAt(u32 step) const { return (position + 2 * size - 1 - step) % size; }
};

// Rounds in flight: the kernel works on one while the other travels.
constexpr u32 lanes = PipeWriter::window - 1;

// The split divides the longest share.
extern "C" __global__ void __launch_bounds__(512, 1)
ring(const __grid_constant__ CallHandle handle, const __grid_constant__ Split split, Pipes pipes, Ring ring, T* dst, T* src) {
  const Array<T> in{src, split.count}, out{dst, split.count};
  Call::run(handle, 0, [&](Call& call) {
    call.greet();
    if (ring.size == 1) {
      transfer<4>(
          split.vectors, thisGrid(), [&](u64 i) { return in.load(i); }, [&](u64 i, const Vector& v) { out.store(i, Sums::of(v).result(1)); });
      return true;
    }
    const u64 token = callToken(handle);
    PipeWriter next(pipes, token);
    PipeReader previous(pipes, token);
    const u32 finishing = ring.size - 1, last = 2 * finishing;

    const auto begin = [&](u32 round) {
      const u32 share = ring.shareAt(0);
      const Tiles tiles{split, ring.length(share)};
      const Span<u64> tile = tiles.tile(round);
      if (!next.reserve()) return false;
      char* to = next.slots().first;
      transfer<4>(
          u32(tile.size), thisBlock(), [&](u32 i) { return in.load(ring.vector(share, tile.start + i)); },
          [&](u32 i, const Vector& v) { storeVector(to, tiles.inSlot() + i, v); });
      next.post([&](u32) { return tiles.gathered(round, 0) * vectorBytes; });
      return true;
    };

    // Every step waits for the previous rank and checks its token, even with no data. So the last
    // step ends only if all ranks are in the same call.
    const auto relay = [&](u32 round, u32 step) {
      const u32 share = ring.shareAt(step);
      const Tiles tiles{split, ring.length(share)};
      const Span<u64> tile = tiles.tile(round);
      const u32 size = tile.size, slot = tiles.inSlot();
      if (!previous.await() || (step < last && !next.reserve())) return false;
      const Sums from{previous.slots().first, step == 1}, to{next.slots().first, step >= finishing};
      const auto deliver = [&](u32 i, const Vector& v) {
        if (step < last) storeVector(to.data, slot + i, v);
        out.store(ring.vector(share, tile.start + i), v);
      };
      if (step <= finishing) {
        transfer<2>(
            size, thisBlock(),
            [&](u32 i) {
              Sums::Sum sum = from.load(slot + i);
              sum.add(in.load(ring.vector(share, tile.start + i)));
              return sum;
            },
            [&](u32 i, const Sums::Sum& sum) { step < finishing ? to.store(slot + i, sum) : deliver(i, sum.result(ring.size)); });
      } else {
        transfer<4>(size, thisBlock(), [&](u32 i) { return loadVector(from.data, slot + i); }, deliver);
      }
      if (step < last) next.post([&](u32) { return to.bytes(tiles.gathered(round, 0)); });
      previous.release();
      return true;
    };

    for (u32 round = 0; round < lesser(lanes, split.rounds); ++round) {
      if (!begin(round)) return false;
    }
    for (u32 first = 0; first < split.rounds; first += lanes) {
      for (u32 step = 1; step <= last; ++step) {
        for (u32 round = first; round < lesser(first + lanes, split.rounds); ++round) {
          if (!relay(round, step)) return false;
          if (step == last && round + lanes < split.rounds && !begin(round + lanes)) return false;
        }
      }
    }
    return true;
  });
}
