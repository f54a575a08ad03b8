// Kernels for the tests of semaphores, memory channels, the grid barrier and the dealer.
#include <goccl/goccl.h>

using namespace goccl;

#define KERNEL extern "C" __global__ void

KERNEL signals(Semaphore s, u32 n, bool relaxed) {
  for (u32 i = 0; threadIdx.x == 0 && i < n; ++i) relaxed ? s.relaxedSignal() : s.signal();
}

KERNEL waits(Semaphore s, u32 n, bool relaxed) {
  for (u32 i = 0; threadIdx.x == 0 && i < n; ++i) {
    if (!(relaxed ? s.relaxedWait() : s.wait())) return;
  }
}

// Counts the signals that are there to take.
KERNEL polls(Semaphore s, u64* count) {
  if (threadIdx.x != 0) return;
  for (*count = 0; *count < 1000 && s.poll();) ++*count;
}

// Counts the rounds in which word 1 of the peer's memory was written before its signal was seen.
KERNEL rally(MemoryChannel c, u32 rounds, u64* good) {
  for (u32 round = 1; threadIdx.x == 0 && round <= rounds; ++round) {
    c.write<u64>(1, round);
    c.signal();
    if (!c.wait()) return;
    *good += reinterpret_cast<u64*>(c.local.data)[1] == round && c.read<u64>(1) == round;
    c.signal();
    if (!c.wait()) return;
  }
}

// Block i puts through channel i, and waits for the peer's put.
KERNEL putAll(const MemoryChannel* channels, u64 to, u64 from, u64 bytes) {
  const MemoryChannel& c = channels[blockIdx.x];
  c.put(to, from, bytes, thisBlock());
  __syncthreads();
  if (threadIdx.x == 0) c.signal(), (void)c.wait();
}

KERNEL get(MemoryChannel c, u64 to, u64 from, u64 bytes) { c.get(to, from, bytes, thisGrid()); }

template <class Packet>
__global__ void packets(MemoryChannel c, u64 to, u64 box, u64 bytes, u32 flag) {
  if (c.putPackets<Packet>(box, 0, bytes, flag, thisGrid())) (void)c.takePackets<Packet>(to, box, bytes, flag, thisGrid());
}

// Makes one bad access to a channel of 64 bytes, and notes whether it was refused.
KERNEL stray(MemoryChannel c, u32 which, u64* refused) {
  if (threadIdx.x != 0) return;
  const Workers me = thisThread();
  u64 payload;
  bool ok = true;
  switch (which) {
    case 0: ok = c.read<u64>(8) != 0; break;
    case 1: ok = c.write<u64>(8, 1); break;
    case 2: ok = c.put(1, 0, 64, me); break;
    case 3: ok = c.put(8, 8, ~u64(0) - 7, me); break;
    case 4: ok = c.get(57, 0, 8, me); break;
    case 5: ok = c.putPackets(0, 0, 40, 1, me); break;
    case 6: ok = c.putPackets(8, 0, 8, 1, me); break;
    case 7: ok = c.takePackets<Packet8>(0, 0, 6, 1, me); break;
    case 8: ok = c.readPacket(4, 1, payload); break;
  }
  *refused = !ok;
}

// Counts the rounds in which block 0 saw every block's word of that round.
KERNEL lockstep(GridBarrier barrier, u32 rounds, u64* words, u64* good) {
  for (u32 round = 1; round <= rounds; ++round) {
    if (threadIdx.x == blockDim.x - 1) jitter(), words[blockIdx.x] = round;
    if (!barrier.sync()) return;
    if (thisGrid().id == 0) {
      bool all = true;
      for (u32 b = 0; b < gridDim.x; ++b) all = all && words[b] == round;
      *good += all;
    }
    if (!barrier.sync()) return;
  }
}

// A tile's team adds 1 to each of its words.
KERNEL dealOut(Dealer dealer, u32 tiles, u32 size, u64* words) {
  dealer.deal(tiles, [&](u32 tile, Workers team) {
    for (u32 i = team.id; i < size; i += team.count) addRelaxed(words + tile * size + i, 1);
  });
}
