// Kernels for the tests of the proxy.
#include <goccl/goccl.h>

using namespace goccl;

#define KERNEL extern "C" __global__ void

KERNEL one(Port port, u16 op, u64 dst, u64 src, u64 size, bool flush) {
  if (thisGrid().id == 0) (void)(flush ? port.pushAndFlush({op, dst, src, size}) : port.push({op, dst, src, size}));
}

// The first threads of each block push n triggers each, which say who pushed them and when.
KERNEL flood(Port port, u32 threads, u64 n) {
  const u64 id = blockIdx.x * threads + threadIdx.x;
  for (u64 i = 0; threadIdx.x < threads && i < n; ++i) {
    if (!port.push({7, id, i, ~(id + i)})) return;
  }
}

// Asks n questions through host memory, and counts the right answers.
KERNEL ask(Port port, u64 n, u64* words, u64* right) {
  for (u64 i = 1; thisGrid().id == 0 && i <= n; ++i) {
    words[0] = i;
    if (!port.pushAndFlush({})) return;
    *right += words[1] == 3 * i;
  }
}

KERNEL roundTrips(Port port, u64 n) {
  for (u64 i = 0; thisGrid().id == 0 && i < n && port.pushAndFlush({});) ++i;
}

// Block 0 flushes the slow port. Block 1 waits until that has begun, and then flushes the other.
KERNEL overtake(Port slow, Port quick, u64* begun, u64* done) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) {
    if (slow.pushAndFlush({})) done[0] = loadRelaxed(begun);
  } else if (slow.watch->until(thisRank, [&] { return loadRelaxed(begun) != 0; }) && quick.pushAndFlush({})) {
    done[1] = quick.push({1});
  }
}
