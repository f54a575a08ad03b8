// Each rank has the switch reduce one share of the message, and then write it to all ranks.
#include <goccl/goccl.h>

GOCCL_WAITS_YIELD;

using namespace goccl;
using T = GOCCL_TYPE;
using Op = GOCCL_OP;

#ifndef GOCCL_GENERAL

// Reduces a run of vectors, width elements to an instruction. Neighbouring threads take neighbouring
// packs, so that narrow ones still travel together.
template <int Width = maxSwitchWidth<T>>
GOCCL_INLINE bool reduceShare(const SwitchChannel& dst, const SwitchChannel& src, Span<u64> share, u32 width) {
  if constexpr (Width > minSwitchWidth<T>) {
    if (GOCCL_RARELY(width < Width)) return reduceShare<Width / 2>(dst, src, share, width);
  }
  constexpr u32 packs = Lanes<T>::count / Width;
  return dst.allReduce<Op, T, Width>(src, share.start * packs, share.size * packs, thisBlock());
}

#else

template <class E>
GOCCL_INLINE bool reduceAs(const SwitchChannel& dst, const SwitchChannel& src, Span<u64> share) {
  using detail::Kind;
  const auto with = [&](auto op) {
    constexpr u32 packs = Lanes<E>::count / maxSwitchWidth<E>;
    return dst.allReduce<decltype(op), E>(src, share.start * packs, share.size * packs, thisBlock());
  };
  const Kind::Op op = detail::callKind().op;
  if constexpr (switchHas<E, Min>) {
    if (op == Kind::min) return with(Min{});
    if (op == Kind::max) return with(Max{});
  }
  if constexpr (sizeof(E) > 2) {
    if (op == Kind::avg) return with(Avg{});
  }
  return with(Sum{});
}

// The general kernels' reduceShare, for any kind that a switch has, always in the widest packs. Go has
// refused the other kinds.
static __device__ __noinline__ bool reduceShare(SwitchChannel dst, SwitchChannel src, Span<u64> share, u32) {
  switch (detail::callKind().type) {
    case detail::Kind::int32: return reduceAs<int>(dst, src, share);
    case detail::Kind::uint32: return reduceAs<u32>(dst, src, share);
    case detail::Kind::int64: return reduceAs<long long>(dst, src, share);
    case detail::Kind::uint64: return reduceAs<u64>(dst, src, share);
    case detail::Kind::float16: return reduceAs<Float16>(dst, src, share);
    case detail::Kind::bfloat16: return reduceAs<BFloat16>(dst, src, share);
    case detail::Kind::float64: return reduceAs<double>(dst, src, share);
    default: return reduceAs<float>(dst, src, share);
  }
}

#endif

// For buffers that are bound to the switch and aligned to its widest pack. The split covers the
// whole vectors.
template <bool Whole>
__global__ void __launch_bounds__(1024, 1)
direct(const __grid_constant__ CallHandle handle, Split split, SwitchChannel dst, SwitchChannel src, u32 width) {
  Call::runTogether(handle, [&](Call& call) {  // every rank's src is ready, and its dst may be written
    blockAliasFence();  // orders the ranks' earlier, ordinary accesses before those of the switch
    const int me = call.place(), ranks = call.ranks();
    bool ok = true;
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      ok = reduceShare(dst, src, split.round(round).piece<u32>(me, split.perShare), width) && ok;
    }

    // The elements after the last whole vector may not fill a pack, so they bypass the switch.
    if (!Whole && split.count % Lanes<T>::count != 0 && me == ranks - 1 && thisGrid().id == 0) {
      const auto term = [&](int p) { return Array<T>{src.at<T>(p), split.count}.load(split.vectors); };
      const Vector tail = reduce<T, Op>(ranks, term).result(ranks);
      GOCCL_NO_UNROLL
      for (int p = 0; p < ranks; ++p) Array<T>{dst.at<T>(p), split.count}.store(split.vectors, tail);
    }
    // Orders the switch's accesses before later kernels' ordinary ones. No peer uses this rank's
    // buffers any more.
    return call.leave(ok) && (blockAliasFence(), true);
  });
}

// For any other memory: each block copies a round into its part of the scratch, where the switch
// reduces it in place. Rounds need no barrier between them, since a thread copies the same slots in
// and out. Nor do calls, since peers use the scratch only between a round's two barriers.
template <bool Whole>
__global__ void __launch_bounds__(1024, 1)
staged(const __grid_constant__ CallHandle handle, Split split, T* dst, T* src, SwitchChannel scratch, u32 width) {
  const u32 slots = blockIdx.x * split.perRound;
  Call::run(handle, 0, [&](Call& call) {
    GOCCL_NO_UNROLL
    for (u32 round = 0; round < split.rounds; ++round) {
      const Span<u64> span = split.round(round);
      const auto in = Array<T, Whole>{src, split.count}.from(span.start), out = Array<T, Whole>{dst, split.count}.from(span.start);
      transfer<4>(
          u32(span.size), thisBlock(), [&](u32 i) { return in.load(i); },
          [&](u32 i, const Vector& v) { storeVector(scratch.local(), slots + i, v); });
      if (!switchBarrier(call)) return false;  // orders every rank's terms before the switch reads them

      const bool ok = reduceShare(scratch, scratch, Span<u64>{slots, span.size}.piece<u32>(call.place(), split.perShare), width);
      if (!switchBarrier(call, ok)) return false;  // orders the switch's results before the copies

      transfer<4>(
          u32(span.size), thisBlock(), [&](u32 i) { return loadVector(scratch.local(), slots + i); },
          [&](u32 i, const Vector& v) { out.store(i, v); });
    }
    return true;
  });
}
