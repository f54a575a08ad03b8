// Each rank receives one share from the node's ranks as packets, and reduces it. It trades that sum
// with the ranks at its place on all other nodes, finishes it, and sends it round the node as packets.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;
using Sums = Partials<T, GOCCL_OP>;

// Packets do not say which call they belong to, yet a message to another node must show that all ranks
// of this node are in the same call. So one block exchanges tokens with them, while the terms travel.
GOCCL_INLINE void offerToken(const Call& call, const Mailbox& mail, u32 slots, u64 token) {
  for (int step = 1 + threadIdx.x; step < call.ranks(); step += blockDim.x) {
    mail.send(call.after(step), slots + call.place(), Vector{{u32(token), u32(token >> 32)}});
  }
}

GOCCL_INLINE bool awaitTokens(const Call& call, const Mailbox& mail, u32 slots, u64 token) {
  for (int step = 1 + threadIdx.x; step < call.ranks(); step += blockDim.x) {
    const int p = call.after(step);
    Vector v;
    if (!call.watch()->until(nodePeer(p), [&] { return mail.poll(slots + p, v) && (u64(v.word[1]) << 32 | v.word[0]) == token; })) return false;
  }
  return true;
}

extern "C" __global__ void __launch_bounds__(256, 1)
hierpacket(const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, const __grid_constant__ Split split,
           Pipes pipes, u32 node, T* dst, T* src) {
  awaitEarlier();
  const u64 token = callToken(handle);
  PipeWriter writer(pipes, token);
  PipeReader reader(pipes, token);
  Mailbox::run(handle, box, split.rounds, [&](Call& call, const Mailbox& mail, u32 round) {
    const Tiles tiles{split, split.vectors};
    const Span<u64> tile = tiles.tile(round);
    const Array<T> in = Array<T>{src, split.count}.from(tile.start), out = Array<T>{dst, split.count}.from(tile.start);
    const u32 size = tile.size, share = split.perShare, slot = tiles.inSlot(), nodes = pipes.tos + 1;
    const Span<u32> mine = Span<u32>{0, size}.piece<u32>(call.place(), share);
    const u32 terms = blockIdx.x * 2 * split.perRound, results = terms + split.perRound, tokens = gridDim.x * 2 * split.perRound;
    const bool alone = call.ranks() == 1, vouches = round == 0 && blockIdx.x == 0;

    if (vouches) offerToken(call, mail, tokens, token);
    otherShares(
        call, size, share, [&](int p, u32 i) { return in.load(p * share + i); },
        [&](int p, u32 i, const Vector& v) { mail.send(p, terms + call.place() * share + i, v); });

    if (!writer.reserve()) return false;
    const Window sent = writer.slots();
    bool ok = true;
    for (u32 i = threadIdx.x; ok && i < mine.size; i += blockDim.x) {
      const Vector own = in.load(mine.start + i);
      Sums::Sum sum;
      ok = mail.reduce(terms + i, share, own, sum);
      for (u32 pipe = 0; ok && pipe < pipes.tos; ++pipe) {
        alone ? storeVector(sent.at(pipe), slot + i, own) : Sums{sent.at(pipe), false}.store(slot + i, sum);
      }
    }
    if (!__syncthreads_and(ok && (!vouches || awaitTokens(call, mail, tokens, token)))) return false;
    writer.post([&](u32) { return Sums{nullptr, alone}.bytes(tiles.gathered(round, call.place())); });

    if (!reader.await()) return false;
    const Window received = reader.slots();
    for (u32 i = threadIdx.x; i < mine.size; i += blockDim.x) {
      const auto term = [&](u32 n) { return Sums{n == node ? sent.first : received.at(n - (n > node)), alone}.load(slot + i); };
      const Vector v = Sums::merge(nodes, term).result(nodes * call.ranks());
      mail.sendAll(results + mine.start + i, v);
      out.store(mine.start + i, v);
    }
    reader.release();

    for (u32 i = threadIdx.x; i < share; i += blockDim.x) {
      const auto exists = [&](int p) { return p * share + i < size; };
      if (!mail.receiveAll(results + i, share, exists, [&](int, int p, const Vector& v) { out.store(p * share + i, v); })) return false;
    }
    return true;
  });
}
