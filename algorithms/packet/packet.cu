// Each rank receives one share from every peer, reduces it, and sends the result back to all.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;

extern "C" __global__ void __launch_bounds__(512)
packet(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, T* dst, T* src) {
  const Array<T> in{src, split.count}, out{dst, split.count};
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Span<u64> span = split.round(round);
    const u32 size = span.size, share = split.perShare;
    const u32 terms = blockIdx.x * 2 * split.perRound, results = terms + split.perRound;
    const Span<u32> mine = Span<u32>{0, size}.piece<u32>(call.place(), share);
    // Numbers the vectors of the other ranks' shares from 0.
    const u32 others = size - mine.size;
    const auto other = [&](u32 j) { return j < mine.start ? j : j + mine.size; };

    transfer<4>(
        others, thisBlock(), [&](u32 j) { return in.load(span.start + other(j)); },
        [&](u32 j, const Vector& v) { mail.send(other(j) / share, terms + call.place() * share + other(j) % share, v); });

    for (u32 i = threadIdx.x; i < mine.size; i += blockDim.x) {
      Accumulator<T, GOCCL_OP> sum;
      if (!mail.reduce(terms + i, share, in.load(span.start + mine.start + i), sum)) return false;
      const Vector v = sum.result(call.ranks());
      for (int step = 1; step < call.ranks(); ++step) mail.send(call.after(step), results + mine.start + i, v);
      out.store(span.start + mine.start + i, v);
    }

    // In place, a thread overwrites only what it has itself sent.
    for (u32 j = threadIdx.x; j < others; j += blockDim.x) {
      Vector v;
      if (!mail.receive(other(j) / share, results + other(j), v)) return false;
      out.store(span.start + other(j), v);
    }
    return true;
  });
}
