// Ranks reach each other's buffers, or else each other's scratch, between barriers.
#include "route.h"

GOCCL_WAITS_YIELD;

extern "C" __global__ void __launch_bounds__(1024, 1) meet(const __grid_constant__ CallHandle handle) {
  Call::runTogether(handle, [](Call&) { return true; });
}

// Copies part of this rank's share to its place in every rank's dst.
template <int Depth, auto Store, class R>
GOCCL_INLINE void spread(const Call& call, const R& route, Window dst, Span<u64> span, Workers workers) {
  const int me = call.place();
  const auto there = [&](int p) { return dst.at<T>(p) + me * route.count + span.start * Lanes<T>::count; };
  const auto own = route.in(me).from(span.start);
  const bool apart = own.data != there(me);
  transfer<Depth>(
      u32(span.size), workers, [&](u32 i) { return own.load(i); },
      [&](u32 i, const Vector& v) {
        if (apart) Store(there(me), i, v);
        for (int step = 1; step < call.ranks(); ++step) Store(there(call.after(step)), i, v);
      });
}

// For a symmetric buffer with a share for each rank: ranks fetch the terms that they combine from
// their peers' src, and write what they only copy to their peers' dst. On a GPU its shares are
// whole, aligned vectors.
template <bool Whole>
__global__ void __launch_bounds__(1024, 1)
direct(const __grid_constant__ CallHandle handle, Split split, Route<Whole> route, Window symmetric) {
  [[maybe_unused]] constexpr int depth = Whole ? 4 : 1;  // as many loads as the registers hold
  Call::runTogether(handle, [&](Call& call) {  // every rank's src is ready, and its dst may be written
    const int me = call.place(), ranks = call.ranks();
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Span<u64> span = split.round(round);
      const u32 size = span.size;
      const auto there = [&](int p) { return Array<T, !onHost>{symmetric.at<T>(p) + me * route.count, route.count}.from(span.start); };
      const auto in = [&](int p) { return route.in(p).from(span.start); };
      if constexpr (reduces) {
        const auto out = route.out(me).from(span.start);
        const Workers workers =
            reduceInBulk<T, Op>(out.elements(size), ranks, [&](int p) { return there(p).data; }, 1, [&](int) { return out.data; });
        transfer<shareDepth>(
            size, workers, [&](u32 i) { return reduce<T, Op>(ranks, [&](int p) { return there(p).load(i); }).result(ranks); },
            [&](u32 i, const Vector& v) { out.store(i, v); });
      } else if constexpr (onHost) {
        copyOtherShares(call, ranks * size, size, in, there);
        route.keep(me, span);
      } else if constexpr (srcShares) {
        OtherShares(call, ranks * size, size)
            .move<depth>([&](int p, u32 i) { return in(p).load(i); }, [&](int p, u32 i, const Vector& v) { there(p).store(i, v); });
        route.keep(me, span);
      } else {
        spread<depth, storeVector>(call, route, symmetric, span, thisBlock());
      }
    }
    return call.barrier();  // dst is complete, and no peer uses this rank's buffers any more
  });
}

// Like direct, for a large all-gather on a GPU. Which block does a tile does not matter: the kernel
// ends only when every block of every peer has passed the last barrier.
template <bool Whole>
__global__ void __launch_bounds__(1024, 1)
dealt(const __grid_constant__ CallHandle handle, Split split, Route<Whole> route, Window symmetric) {
  Call::runTogether(handle, [&](Call& call) {
    constexpr u64 tile = shareDepth > 2 ? 256 : 128;  // with few ranks, small tiles would leave warps waiting on the dealer
    call.dealer().deal((split.vectors + tile - 1) / tile, [&](u64 i, Workers team) {
      spread<Whole ? 4 : 1, storeStreaming>(call, route, symmetric, Span<u64>{0, split.vectors}.piece(i, tile), team);
    });
    return call.barrier();
  });
}

// A block's part of one half of the scratch.
struct Stage {
  Window window;
  u32 perShare;

  GOCCL_INLINE Array<T, true> at(int owner, int share = 0) const {
    return {window.at<T>(owner) + u64(share) * perShare * Lanes<T>::count, ~u32(0)};
  }
};

// Each rank leaves a share for each peer in that peer's scratch, or its only share in its own.
template <class R>
GOCCL_INLINE bool shareRound(Call& call, const R& route, Stage stage, Span<u64> span) {
  const int me = call.place(), ranks = call.ranks();
  const u32 size = span.size;
  const auto in = [&](int p) { return route.in(p).from(span.start); };
  const auto out = [&](int p) { return route.out(p).from(span.start); };
  const auto from = [&](int p) { return srcShares ? stage.at(me, p) : stage.at(p); };
  if constexpr (srcShares) {
    copyOtherShares(call, ranks * size, size, in, [&](int p) { return stage.at(p, me); });
  } else {
    R::copyVectors(stage.at(me), in(me), size);
  }
  if (!call.barrier()) return false;  // the shares are staged

  if constexpr (reduces) {
    const auto ownIn = in(me), ownOut = out(me);
    const Workers workers = reduceInBulk<T, Op>(
        ownOut.elements(size), ranks, [&](int p) { return p == me ? ownIn.data : from(p).data; }, 1, [&](int) { return ownOut.data; });
    transfer<shareDepth>(
        size, workers,
        [&](u32 i) {
          const Vector own = ownIn.load(i);
          return reduce<T, Op>(ranks, [&](int p) { return p == me ? own : from(p).load(i); }).result(ranks);
        },
        [&](u32 i, const Vector& v) { ownOut.store(i, v); });
  } else {
    copyOtherShares(call, ranks * size, size, from, out);
    route.keep(me, span);
  }
  return true;
}

// The root scatters its data among the other ranks, and all ranks fetch it from those. So it crosses
// the root's link once.
template <class R>
GOCCL_INLINE bool broadcastRound(Call& call, const R& route, Stage stage, Span<u64> span) {
  const int me = call.place(), root = route.root, holders = call.ranks() - 1;
  const auto holder = [&](u32 i) {
    const int p = holders > 1 ? i / 32 % holders : 0;
    return stage.at(p + (p >= root));
  };
  if (me == root && holders > 0) {
    const auto in = route.in(me).from(span.start);
    transfer<8>(
        u32(span.size), thisBlock(), [&](u32 i) { return in.load(i); }, [&](u32 i, const Vector& v) { holder(i).store(i, v); });
  }
  if (!call.barrier()) return false;  // the data is scattered

  if (me == root) return route.keep(me, span), true;
  const auto out = route.out(root).from(span.start);
  transfer<8>(
      u32(span.size), thisBlock(), [&](u32 i) { return holder(i).load(i); }, [&](u32 i, const Vector& v) { out.store(i, v); });
  return true;
}

// Each rank combines a share of the round, and leaves the result in place of the root's terms.
template <class R>
GOCCL_INLINE bool reduceRound(Call& call, const R& route, Stage stage, Span<u64> span) {
  const int me = call.place(), ranks = call.ranks(), root = route.root;
  R::copyVectors(stage.at(me), route.in(root).from(span.start), span.size);
  if (!call.barrier()) return false;  // the terms are staged

  const u32 mine = Span<u32>{0, u32(span.size)}.piece<u32>(me, stage.perShare).size;
  const Workers workers = reduceInBulk<T, Op>(
      u64(mine) * Lanes<T>::count, ranks, [&](int p) { return stage.at(p, me).data; }, 1, [&](int) { return stage.at(root, me).data; });
  transfer<shareDepth>(
      mine, workers, [&](u32 i) { return reduce<T, Op>(ranks, [&](int p) { return stage.at(p, me).load(i); }).result(ranks); },
      [&](u32 i, const Vector& v) { stage.at(root, me).store(i, v); });
  if (!call.barrier()) return false;  // the root has the results

  if (me == root) R::copyVectors(route.out(me).from(span.start), stage.at(me), span.size);
  return true;
}

// For any memory. Rounds alternate between two halves of the scratch, so a round's barrier also
// shows that the peers are done with the half that the next one writes.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
staged(const __grid_constant__ CallHandle handle, Split split, Route<Whole> route, Window scratch, u64 halfBytes) {
  Call::run(handle, 0, [&](Call& call) {
    char* const first = scratch.first + u64(blockIdx.x * split.perRound) * (srcShares ? call.ranks() : 1) * vectorBytes;
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Stage stage{{first + (call.parity() + round) % 2 * halfBytes, scratch.stride}, split.perShare};
      if constexpr (fromRoot) {
        if (!broadcastRound(call, route, stage, split.round(round))) return false;
      } else if constexpr (toRoot) {
        if (!reduceRound(call, route, stage, split.round(round))) return false;
      } else {
        if (!shareRound(call, route, stage, split.round(round))) return false;
      }
    }
    // After an even number of rounds the next call starts in the half that peers may still be reading.
    return split.rounds % 2 != 0 || call.barrier();
  });
}
