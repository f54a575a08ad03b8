// Every rank sends all of its data to every peer, and reduces all that it receives.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;

extern "C" __global__ void __launch_bounds__(512)
oneshot(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, Split split, T* dst, T* src) {
  const Array<T> in{src, split.count}, out{dst, split.count};
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Span<u64> span = split.round(round);
    const u32 size = span.size, slots = blockIdx.x * call.ranks() * split.perRound;

    transfer<2>(
        size, thisBlock(), [&](u32 i) { return in.load(span.start + i); },
        [&](u32 i, const Vector& v) {
          for (int step = 1; step < call.ranks(); ++step) {
            mail.send(call.after(step), slots + call.place() * split.perRound + i, v);
          }
        });

    // In place, a thread overwrites only what it has itself sent.
    for (u32 i = threadIdx.x; i < size; i += blockDim.x) {
      Accumulator<T, GOCCL_OP> sum;
      if (!mail.reduce(slots + i, split.perRound, in.load(span.start + i), sum)) return false;
      out.store(span.start + i, sum.result(call.ranks()));
    }
    return true;
  });
}
