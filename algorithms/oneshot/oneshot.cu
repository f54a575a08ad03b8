// Every rank sends all of its data to every peer, and reduces all that it receives.
#include <goccl/goccl.h>

GOCCL_WAITS_YIELD;

using namespace goccl;
using T = GOCCL_TYPE;
using Sums = Accumulator<T, GOCCL_OP>;

extern "C" __global__ void __launch_bounds__(512, 1)
oneshot(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, T* dst, T* src) {
  const Array<T> in{src, split.count}, out{dst, split.count};
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Span<u64> span = split.round(round);
    const u32 size = span.size, slots = blockIdx.x * call.ranks() * split.perRound;

    transfer<2>(
        size, thisBlock(), [&](u32 i) { return in.load(span.start + i); },
        [&](u32 i, const Vector& v) { mail.sendAll(slots + call.place() * split.perRound + i, v); });

    // In place, a thread overwrites only what it has itself sent.
    for (u32 i = threadIdx.x; i < size; i += blockDim.x) {
      Sums sum;
      if (!mail.reduce(slots + i, split.perRound, in.load(span.start + i), sum)) return false;
      out.store(span.start + i, sum.result(call.ranks()));
    }
    return true;
  });
}

#ifndef GOCCL_HOST

// Like oneshot, for one round with at most one vector a thread. At such sizes the time goes on
// instructions, so there are no loops, and the load is in flight while the call starts.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
single(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, T* dst, T* src) {
  const u32 i = blockIdx.x * u32(split.perBlock) + threadIdx.x, vectors = split.vectors;
  const bool mine = threadIdx.x < u32(split.perBlock) && i < vectors;
  Vector own;
  awaitEarlier();
  if (mine) own = Array<T, Whole>{src, split.count}.load(i);
  Mailbox::run(handle, box, 1, [&](Call& call, const Mailbox& mail, u32) {
    if (!mine) return true;
    const u32 stride = gridDim.x * split.perRound;
    mail.sendAll(call.place() * stride + i, own);
    Sums sum;
    if (!mail.reduce(i, stride, own, sum)) return false;
    Array<T, Whole>{dst, split.count}.store(i, sum.result(call.ranks()));
    return true;
  });
}

#else

// Like oneshot, for one block, where fences are cheap, as on the host: each rank posts its data once,
// and the others fetch it. board has a half of halfBytes for even calls and one for odd calls.
extern "C" __global__ void posted(const __grid_constant__ CallHandle handle, Window board, u64 halfBytes, u64 count, T* dst, T* src) {
  const Array<T> out{dst, count};
  const u32 vectors = (count + Lanes<T>::count - 1) / Lanes<T>::count;
  Call::run(handle, 0, [&](Call& call) {
    const Window half{board.first + call.parity() * halfBytes, board.stride};
    copy(half.at(call.place()), src, count * sizeof(T), thisBlock());
    if (!call.barrier()) return false;  // every rank has posted
    const Workers workers = reduceInBulk<T, GOCCL_OP>(count, call.ranks(), [&](int p) { return half.at<T>(p); }, 1, [&](int) { return dst; });
    for (u32 i = workers.id; i < vectors; i += workers.count) {
      out.store(i, reduce<T, GOCCL_OP>(call.ranks(), [&](int p) { return loadVector(half.at(p), i); }).result(call.ranks()));
    }
    return true;
  });
}

#endif
