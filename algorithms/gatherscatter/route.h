// A collective as a route: who sends to whom, where the shares lie, and whether they are combined.
#pragma once

#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;
using Op = GOCCL_OP;

enum class Collective { AllGather, ReduceScatter, Broadcast, Reduce, AllToAll, Barrier };
constexpr Collective collective = Collective::GOCCL_COLLECTIVE;

constexpr bool fromRoot = collective == Collective::Broadcast, toRoot = collective == Collective::Reduce;
constexpr bool reduces = collective == Collective::ReduceScatter || toRoot;
// Whether a buffer has a share for each rank.
constexpr bool srcShares = collective == Collective::ReduceScatter || collective == Collective::AllToAll;
constexpr bool dstShares = collective == Collective::AllGather || collective == Collective::AllToAll;

// A call's buffers on this rank. Whole is as for Array.
template <bool Whole>
struct Route {
  T *dst, *src;  // null where the rank has no use for one
  u64 count;     // elements in a share
  long long root;

  GOCCL_INLINE bool sends(int from, int to) const { return (!fromRoot || from == int(root)) && (!toRoot || to == int(root)); }

  // What this rank has for a rank, and where it puts what it gets from one.
  GOCCL_INLINE Array<T, Whole> in(int to) const { return {srcShares ? src + to * count : src, count}; }
  GOCCL_INLINE Array<T, Whole> out(int from) const { return {dstShares ? dst + from * count : dst, count}; }

  // Copies what this rank sends to itself, unless it is in place. It is for the whole block.
  GOCCL_INLINE void keep(int me, Span<u64> span) const {
    const auto from = in(me).from(span.start), to = out(me).from(span.start);
    if (sends(me, me) && from.data != to.data) copyVectors(to, from, span.size);
  }

  template <class To, class From>
  static GOCCL_INLINE void copyVectors(const To& to, const From& from, u32 n) {
    if constexpr (onHost) {
      copy(to.data, from.data, lesser(to.elements(n), from.elements(n)) * sizeof(T), thisBlock());
    } else {
      transfer<4>(
          n, thisBlock(), [&](u32 i) { return from.load(i); }, [&](u32 i, const Vector& v) { to.store(i, v); });
    }
  }
};
