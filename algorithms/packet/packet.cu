// Each rank receives one share from every peer, reduces it, and sends the result back to all.
#include <goccl/goccl.h>

GOCCL_WAITS_YIELD;

using namespace goccl;
using T = GOCCL_TYPE;

template <bool Whole>
__global__ void __launch_bounds__(512, 1)
packet(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, T* dst, T* src) {
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Span<u64> span = split.round(round);
    const auto in = Array<T, Whole>{src, split.count}.from(span.start), out = Array<T, Whole>{dst, split.count}.from(span.start);
    const u32 size = span.size, share = split.perShare, mine = call.place() * share;
    const u32 terms = blockIdx.x * 2 * split.perRound, results = terms + split.perRound;

    const OtherShares others(call, size, share);
    others.move<2>([&](int p, u32 i) { return in.load(p * share + i); },
                   [&](int p, u32 i, const Vector& v) { mail.send(p, terms + mine + i, v); });

    for (u32 i = threadIdx.x; i < share && mine + i < size; i += blockDim.x) {
      Accumulator<T, GOCCL_OP> sum;
      if (!mail.reduce(terms + i, share, in.load(mine + i), sum)) return false;
      const Vector v = sum.result(call.ranks());
      mail.sendAll(results + mine + i, v);
      out.store(mine + i, v);
    }

    // In place, a thread overwrites only what it has itself sent.
    return others.each([&](int p, u32 i) {
      Vector v;
      return mail.receive(p, results + p * share + i, v) && (out.store(p * share + i, v), true);
    });
  });
}
