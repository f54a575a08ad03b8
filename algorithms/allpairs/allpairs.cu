// Each rank reduces one share of the message. Then it writes the result to its peers or, in the
// read-only mode, they fetch it.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;
using Op = GOCCL_OP;

// For symmetric buffers, aligned to a vector: ranks use each other's buffers directly. The split
// covers the whole vectors.
template <bool Whole>
__global__ void __launch_bounds__(1024, 1)
direct(const __grid_constant__ CallHandle handle, Split split, Window dst, Window src, u32 readOnly) {
  Call::runTogether(handle, [&](Call& call) {  // every rank's src is ready, and its dst may be written
    const int me = call.place(), ranks = call.ranks();
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Span<u64> mine = split.round(round).piece<u32>(me, split.perShare);
      const Window in{src.first + mine.start * vectorBytes, src.stride}, out{dst.first + mine.start * vectorBytes, dst.stride};
      const Workers workers = reduceInBulk<T, Op>(
          mine.size * Lanes<T>::count, ranks, [&](int p) { return in.at<T>(p); }, readOnly ? 1 : ranks, [&](int k) { return out.at<T>(call.after(k)); });
      transfer<shareDepth>(
          u32(mine.size), workers, [&](u32 i) { return reduce<T, Op>(ranks, [&](int p) { return loadVector(in.at(p), i); }).result(ranks); },
          [&](u32 i, const Vector& v) {
            storeVector(out.at(me), i, v);
            if (readOnly) return;
            for (int step = 1; step < ranks; ++step) storeVector(out.at(call.after(step)), i, v);
          });
    }

    // The elements after the last whole vector are too few to share out.
    if (!Whole && split.count % Lanes<T>::count != 0 && me == ranks - 1 && thisGrid().id == 0) {
      Accumulator<T, Op> sum;
      GOCCL_NO_UNROLL
      for (int p = 0; p < ranks; ++p) sum.take(p, Array<T>{src.at<T>(p), split.count}.load(split.vectors));
      GOCCL_NO_UNROLL
      for (int p = 0; p < ranks; ++p) Array<T>{dst.at<T>(p), split.count}.store(split.vectors, sum.result(ranks));
    }

    if (readOnly) {
      if (!call.barrier()) return false;  // the shares are reduced, and no rank reads src any more
      GOCCL_NO_UNROLL
      for (u32 round = 0; round < split.rounds; ++round) {
        const Span<u64> span = split.round(round);
        const Window out{dst.first + span.start * vectorBytes, dst.stride};
        otherShares(
            call, span.size, split.perShare, [&](int p, u32 i) { return loadVector(out.at(p), p * split.perShare + i); },
            [&](int p, u32 i, const Vector& v) { storeVector(out.at(me), p * split.perShare + i, v); });
      }
    }
    return call.leave();  // dst is complete, and no peer uses this rank's buffers any more
  });
}

// For any other memory: each rank copies the other ranks' shares to its own scratch, where they
// read the terms and leave the results. In the read-only mode a result stays with its maker, in a
// second area, which the next round's first barrier shows to be free again.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
staged(const __grid_constant__ CallHandle handle, Split split, T* dst, T* src, Window terms, Window results, u32 readOnly) {
  using Scratch = Array<T, true>;
  const u32 share = split.perShare;
  const u64 room = u64(share) * Lanes<T>::count;
  terms.first += u64(blockIdx.x * split.perRound) * vectorBytes;
  results.first += u64(blockIdx.x * share) * vectorBytes;
  Call::run(handle, 0, [&](Call& call) {
    const int me = call.place(), ranks = call.ranks();
    const auto staging = [&](int owner, int p) { return Scratch{terms.at<T>(owner) + p * room, room}; };
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Span<u64> span = split.round(round);
      const u32 size = span.size, mine = Span<u32>{0, size}.piece<u32>(me, share).size;
      const auto in = [&](int p) { return Array<T, Whole>{src, split.count}.from(span.start + p * share); };
      const auto out = [&](int p) { return Array<T, Whole>{dst, split.count}.from(span.start + p * share); };

      copyOtherShares(call, size, share, in, [&](int p) { return staging(me, p); });
      if (!call.barrier()) return false;  // the terms are ready

      const auto ownIn = in(me), ownOut = out(me);
      const Workers workers = reduceInBulk<T, Op>(
          ownIn.elements(mine), ranks, [&](int p) { return p == me ? ownIn.data : staging(p, me).data; },
          readOnly ? 2 : ranks, [&](int k) { return k == 0 ? ownOut.data : readOnly ? results.at<T>(me) : staging(call.after(k), me).data; });
      transfer<shareDepth>(
          mine, workers,
          [&](u32 i) {
            const Vector own = ownIn.load(i);
            return reduce<T, Op>(ranks, [&](int p) { return p == me ? own : staging(p, me).load(i); }).result(ranks);
          },
          [&](u32 i, const Vector& v) {
            if (readOnly) {
              storeVector(results.at(me), i, v);
            } else {
              for (int step = 1; step < ranks; ++step) staging(call.after(step), me).store(i, v);
            }
            ownOut.store(i, v);
          });
      if (!call.barrier()) return false;  // the results are ready, and no peer uses the terms any more

      copyOtherShares(call, size, share, [&](int p) { return readOnly ? Scratch{results.at<T>(p), room} : staging(me, p); }, out);
    }
    return true;
  });
}
