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
      transfer<shareDepth>(
          u32(mine.size), thisBlock(),
          [&](u32 i) { return reduce<T, Op>(ranks, [&](int p) { return loadVector(in.at(p), i); }).result(ranks); },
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
    return call.barrier();  // dst is complete, and no peer uses this rank's buffers any more
  });
}

// For any other memory: shares pass through scratch. Each of the two barriers of a round also
// shows that peers are done with the area that the next step writes, so one copy of each is enough.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
staged(const __grid_constant__ CallHandle handle, Split split, T* dst, T* src, Window terms, Window results, u32 readOnly) {
  const u32 share = split.perShare, slots = blockIdx.x * split.perRound;
  Call::run(handle, 0, [&](Call& call) {
    const int me = call.place(), ranks = call.ranks();
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Span<u64> span = split.round(round);
      const Span<u32> mine = Span<u32>{0, u32(span.size)}.piece<u32>(me, share);
      const auto in = Array<T, Whole>{src, split.count}.from(span.start), out = Array<T, Whole>{dst, split.count}.from(span.start);
      otherShares(
          call, span.size, share, [&](int p, u32 i) { return in.load(p * share + i); },
          [&](int p, u32 i, const Vector& v) { storeVector(terms.at(p), slots + me * share + i, v); });
      if (!call.barrier()) return false;  // the terms have arrived

      transfer<shareDepth>(
          u32(mine.size), thisBlock(),
          [&](u32 i) {
            const Vector own = in.load(mine.start + i);
            const auto term = [&](int p) { return p == me ? own : loadVector(terms.at(me), slots + p * share + i); };
            return reduce<T, Op>(ranks, term).result(ranks);
          },
          [&](u32 i, const Vector& v) {
            if (readOnly) {
              storeVector(results.at(me), slots + me * share + i, v);
            } else {
              for (int step = 1; step < ranks; ++step) storeVector(results.at(call.after(step)), slots + me * share + i, v);
            }
            out.store(mine.start + i, v);
          });
      if (!call.barrier()) return false;  // the results are ready

      otherShares(
          call, span.size, share, [&](int p, u32 i) { return loadVector(results.at(readOnly ? p : me), slots + p * share + i); },
          [&](int p, u32 i, const Vector& v) { out.store(p * share + i, v); });
    }
    return true;
  });
}
