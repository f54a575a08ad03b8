// Ranks send their shares as flagged packets, in one step and with no barrier.
#include "route.h"

GOCCL_WAITS_YIELD;

template <bool Whole>
__global__ void __launch_bounds__(reduces ? 384 : 512, 1)  // polling all peers at once takes registers
oneshot(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, Route<Whole> route) {
  const u32 slots = blockIdx.x * split.perRound, stride = gridDim.x * split.perRound;
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Span<u64> span = split.round(round);
    const int me = call.place();
    const OtherShares others(call, call.ranks() * span.size, span.size);
    others.move<2>([&](int p, u32 i) { return route.sends(me, p) ? route.in(p).load(span.start + i) : Vector{}; },
                   [&](int p, u32 i, const Vector& v) {
                     if (route.sends(me, p)) mail.send(p, me * stride + slots + i, v);
                   });

    if constexpr (reduces) {
      for (u32 i = threadIdx.x; route.sends(me, me) && i < span.size; i += blockDim.x) {
        Accumulator<T, Op> sum;
        if (!mail.reduce(slots + i, stride, route.in(me).load(span.start + i), sum)) return false;
        route.out(me).store(span.start + i, sum.result(call.ranks()));
      }
      return true;
    } else {
      route.keep(me, span);
      // In place, a thread overwrites only what it has itself sent.
      return others.each([&](int p, u32 i) {
        if (!route.sends(p, me)) return true;
        Vector v;
        return mail.receive(p, p * stride + slots + i, v) && (route.out(p).store(span.start + i, v), true);
      });
    }
  });
}

// Like oneshot, for one round, with a thread for each rank and vector. At such sizes the time goes on
// instructions, so there are no loops, and the load is in flight while the call starts.
// reciprocal is 2^20 / split.perRound, rounded up.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
single(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, Route<Whole> route, u32 reciprocal) {
  const int me = handle.place, p = threadIdx.x * reciprocal >> 20;
  const u32 i = (blockIdx.x - p) * split.perRound + threadIdx.x, stride = gridDim.x * split.perRound;
  const bool mine = p < handle.ranks && i < u32(split.vectors), gives = mine && route.sends(me, p);
  Vector v;
  awaitEarlier();
  if (gives) v = route.in(p).load(i);
  Mailbox::run(handle, box, 1, [&](Call& call, const Mailbox& mail, u32) {
    if (gives && p != me) mail.send(p, me * stride + i, v);
    if (!mine || !route.sends(p, me)) return true;
    if constexpr (reduces) {
      if (p != me) return true;
      Accumulator<T, Op> sum;
      if (!mail.reduce(i, stride, v, sum)) return false;
      v = sum.result(call.ranks());
    } else if (p != me && !mail.receive(p, p * stride + i, v)) {
      return false;
    }
    route.out(p).store(i, v);
    return true;
  });
}

// Like single, for an all-gather, with a thread for each vector, which it loads once for all peers.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
gather(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, Route<Whole> route) {
  const int me = handle.place;
  const u32 i = blockIdx.x * split.perRound + threadIdx.x, stride = gridDim.x * split.perRound;
  const bool mine = threadIdx.x < split.perRound && i < u32(split.vectors);
  Vector own;
  awaitEarlier();
  if (mine) own = route.in(me).load(i);
  Mailbox::run(handle, box, 1, [&](Call&, const Mailbox& mail, u32) {
    if (!mine) return true;
    mail.sendAll(me * stride + i, own);
    route.out(me).store(i, own);
    return mail.receiveAll(i, stride, [](int) { return true; }, [&](int, int p, const Vector& v) { route.out(p).store(i, v); });
  });
}
