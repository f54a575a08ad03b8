// residual += the sum of every rank's partial; out = RMSNorm(residual) * weight.
//
// residual and weight are the same on all ranks, and no kernel writes weight, so it can be read
// before earlier kernels have ended. Each fused kernel follows one of the built-in all-reduces, and
// has a spare warp, which signals while the others move data.
#include "row.h"

// The buffers are symmetric. Mirrored by tensors, in Go.
struct Tensors {
  Window partial, residual;
  Window parts;  // of each row's sum of squares
  const T* weight;
  T* out;
  u32 tokens;
};

#define FUSED_PARAMETERS \
  const __grid_constant__ CallHandle handle, const __grid_constant__ MailboxHandle box, const __grid_constant__ Tensors t

GOCCL_INLINE void sendPart(const Mailbox& mail, int place, u32 slot, float part) { mail.send(place, slot, Vector{{bitCast<u32>(part)}}); }

// Finds a row's scale from the parts at slot and after it. A whole warp calls it.
GOCCL_INLINE bool receiveScale(const Mailbox& mail, int me, bool own, u32 slot, float& scale) {
  bool ok = true;
  scale = scaleOf([&](u32 j) {
    Vector v;
    ok = ok && mail.receive(own ? me : j * warp / share, slot + j, v);
    return bitCast<float>(v.word[0]);
  });
  return ok;
}

// For one token, with a block for each share and a thread for each vector. Every rank sums the
// whole row, and then its warps swap parts.
extern "C" __global__ void __launch_bounds__(share + warp, 1) oneshot(FUSED_PARAMETERS) {
  const u32 i = blockIdx.x * share + threadIdx.x, partSlots = ranks * rowVectors;
  const bool busy = threadIdx.x < share;
  const int me = handle.place;
  Vector own, before, weight;
  if (busy) weight = loadVector(t.weight, i);
  awaitEarlier();
  if (busy) own = loadVector(t.partial.at(me), i), before = loadVector(t.residual.at(me), i);

  Mailbox::run(handle, box, 1, [&](Call&, const Mailbox& mail, u32) {
    if (!busy) return true;
    mail.sendAll(me * rowVectors + i, own);
    Sums sum;
    if (!warpAll(mail.reduce(i, rowVectors, own, sum))) return false;
    sum.add(before);
    const Vector after = sum.result(ranks);
    const float part = partOf(after);
    if (lane() == 0) sendPart(mail, me, partSlots + i / warp, part);
    storeVector(t.residual.at(me), i, after);

    float scale;
    if (!receiveScale(mail, me, true, partSlots, scale)) return false;
    storeVector(t.out, i, normalised(after, weight, scale));
    return true;
  });
}

// For a few tokens, with a block for each. A rank sums its share of the row and sends it back to
// all, with its parts. Thread i has vector i of every share.
extern "C" __global__ void __launch_bounds__(share + warp, 1) packet(FUSED_PARAMETERS) {
  const u32 i = threadIdx.x, at = blockIdx.x * rowVectors + i;
  const u32 terms = blockIdx.x * (2 * rowVectors + parts), results = terms + rowVectors, partSlots = results + rowVectors;
  const bool busy = i < share;
  const int me = handle.place;
  const auto eachShare = [&](auto f) {  // this rank's comes last
    GOCCL_UNROLL
    for (int j = 0; j < ranks; ++j) f(j, j == ranks - 1 ? me : j + (j >= me));
  };
  Vector v[ranks], weight[ranks], before;
  if (busy) eachShare([&](int j, int p) { weight[j] = loadVector(t.weight, p * share + i); });
  awaitEarlier();
  if (busy) {
    eachShare([&](int j, int p) { v[j] = loadVector(t.partial.at(me), at + p * share); });
    before = loadVector(t.residual.at(me), at + me * share);
  }

  Mailbox::run(handle, box, 1, [&](Call&, const Mailbox& mail, u32) {
    if (!busy) return true;
    eachShare([&](int j, int p) {
      if (j < ranks - 1) mail.send(p, terms + me * share + i, v[j]);
    });
    Sums sum;
    if (!warpAll(mail.reduce(terms + i, share, v[ranks - 1], sum))) return false;
    sum.add(before);
    mail.sendAll(results + me * share + i, v[ranks - 1] = sum.result(ranks));
    const float part = partOf(v[ranks - 1]);
    for (int p = lane(); p < ranks; p += warp) sendPart(mail, p, partSlots + (me * share + i) / warp, part);

    const auto all = [](int) { return true; };
    if (!warpAll(mail.receiveAll(results + i, share, all, [&](int j, int, const Vector& after) { v[j] = after; }))) return false;
    float scale;
    if (!receiveScale(mail, me, false, partSlots, scale)) return false;
    eachShare([&](int j, int p) {
      storeVector(t.residual.at(me), at + p * share, v[j]);
      storeVector(t.out, at + p * share, normalised(v[j], weight[j], scale));
    });
    return true;
  });
}

// For any number of tokens. Between two barriers a rank sums its share of each row, straight from
// the peers' buffers into theirs. Then it normalises whole rows, from its own memory.
extern "C" __global__ void __launch_bounds__(512, 1) allpairs(FUSED_PARAMETERS) {
  const int me = handle.place;
  const auto eachColumn = [&](auto f) {  // of a share, in each of this block's rows
    GOCCL_NO_UNROLL
    for (u32 n = threadIdx.x, token; (token = blockIdx.x + n / share * gridDim.x) < t.tokens; n += blockDim.x) f(token, n % share);
  };
  Call::runTogether(handle, [&](Call& call) {
    eachColumn([&](u32 token, u32 i) {
      const u32 at = token * rowVectors + me * share + i;
      const Vector before = loadVector(t.residual.at(me), at);
      Sums sum = reduce<T, Sum>(ranks, [&](int p) { return loadVector(t.partial.at(p), at); });
      sum.add(before);
      const Vector after = sum.result(ranks);
      GOCCL_UNROLL
      for (int step = 0; step < ranks; ++step) storeVector(t.residual.at(call.after(step)), at, after);
      const float part = partOf(after);
      for (int p = lane(); p < ranks; p += warp) t.parts.at<float>(p)[at / warp] = part;
    });
    if (!call.barrier()) return false;  // every rank's shares of this block's rows are here

    eachColumn([&](u32 token, u32 i) {
      const u32 at = token * rowVectors + i;
      Vector v[ranks], weight[ranks];
      GOCCL_UNROLL
      for (int p = 0; p < ranks; ++p) v[p] = loadVector(t.residual.at(me), at + p * share), weight[p] = loadVector(t.weight, p * share + i);
      const float scale = scaleOf([&](u32 j) { return t.parts.at<float>(me)[token * parts + j]; });
      GOCCL_UNROLL
      for (int p = 0; p < ranks; ++p) storeVector(t.out, at + p * share, normalised(v[p], weight[p], scale));
    });
    return true;
  });
}

// The kernel that follows a plain all-reduce, with a block for each token and two vectors a thread.
// It reads each input once, and overlaps its start and its end with its neighbours'.
extern "C" __global__ void __launch_bounds__(rowVectors / 2) separate(T* out, T* residual, const T* summed, const T* weights) {
  __shared__ float shared[parts];
  const u32 row = blockIdx.x * rowVectors;
  const auto each = [&](auto f) { f(0, threadIdx.x), f(1, threadIdx.x + rowVectors / 2); };
  Vector v[2], before[2], weight[2];
  each([&](int j, u32 i) { weight[j] = loadVector(weights, i); });
  awaitEarlier();
  admitLater();
  each([&](int j, u32 i) { v[j] = loadVector(summed, row + i), before[j] = loadVector(residual, row + i); });
  each([&](int j, u32 i) {
    Sums sum;
    sum.set(v[j]), sum.add(before[j]);
    storeVector(residual, row + i, v[j] = sum.result(ranks));
    const float part = partOf(v[j]);
    if (lane() == 0) shared[i / warp] = part;
  });
  __syncthreads();
  const float scale = scaleOf([&](u32 j) { return shared[j]; });
  each([&](int j, u32 i) { storeVector(out, row + i, normalised(v[j], weight[j], scale)); });
}
