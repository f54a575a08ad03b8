// Dispatch. It moves bytes, and so serves every type.
#include "counts.h"
#include "relay.h"
#include "showing.h"

// The inboxes of a node's ranks.
struct Inboxes {
  Window tokens, scales, rows, weights;
};

template <class F>
GOCCL_INLINE void eachLink(const Dispatch& d, u32 token, F f) {
  GOCCL_NO_UNROLL
  for (u32 k = 0, link; k < d.choices && (link = d.route[token * d.choices + k]) != noLink; ++k) f(rankOf(link), u64(rowOf(link)));
}

// Copies each of a block's tokens to all its rows. A warp loads a piece once, and stores it to every rank.
GOCCL_INLINE void scatter(const Dispatch& d, const Inboxes& to, Span<u32> tokens) {
  constexpr int depth = 4;
  const u32 vectors = d.rowBytes / vectorBytes, lane = threadIdx.x % warpLanes;
  const bool whole = d.rowBytes % vectorBytes == 0 && vectorAligned(d.tokens) && vectorAligned(to.tokens.first);
  GOCCL_NO_UNROLL
  for (Pieces at(greater(ceilDiv(vectors, depth * warpLanes), 1), thisBlock()); whole && at.token < tokens.size; at.advance()) {
    const u32 token = tokens.start + at.token, first = at.piece * depth * warpLanes + lane;
    const auto each = [&](auto f) {
      times<depth>([&](int j) {
        if (first + j * warpLanes < vectors) f(j, first + j * warpLanes);
      });
    };
    Vector v[depth];
    each([&](int j, u32 i) { v[j] = loadStreaming(d.tokens + u64(token) * d.rowBytes, i); });
    eachLink(d, token, [&](u32 rank, u64 row) { each([&](int j, u32 i) { storeVector(to.tokens.at(rank) + row * d.rowBytes, i, v[j]); }); });
  }
  if (whole && d.rowScales == 0) return;
  GOCCL_NO_UNROLL
  for (u32 token = tokens.start + threadIdx.x / warpLanes; token < tokens.start + tokens.size; token += blockDim.x / warpLanes) {
    GOCCL_NO_UNROLL
    for (u32 i = lane; i < d.rowScales; i += warpLanes) {
      const float scale = d.scales[u64(token) * d.rowScales + i];
      eachLink(d, token, [&](u32 rank, u64 row) { to.scales.at<float>(rank)[row * d.rowScales + i] = scale; });
    }
    if (whole) continue;
    eachLink(d, token, [&](u32 rank, u64 row) {
      copyBytes(to.tokens.at(rank) + row * d.rowBytes, d.tokens + u64(token) * d.rowBytes, d.rowBytes, thisWarp());
    });
  }
}

// On one node, straight into symmetric inboxes. Without wait, the kernel arrived must follow.
extern "C" __global__ void __launch_bounds__(1024, 1)
direct(const __grid_constant__ CallHandle handle, const __grid_constant__ Dispatch d, const __grid_constant__ MailboxHandle box,
       const __grid_constant__ Inboxes to, u32 wait) {
  __shared__ Router router;
  router.clear(d);
  Mailbox::run(handle, box, 1, [&](Call& call, const Mailbox& mail, u32) {
    call.arrive();  // ahead of the packets, since its fence would wait for them to land
    const Counts counts{call, mail, d, handle.digest};
    counts.send(router);
    const Span<u32> tokens = blockTokens(d.count);
    prefetch(d.tokens + u64(tokens.start) * d.rowBytes, lesser<u64>(u64(tokens.size) * d.rowBytes, aheadBytes));
    if (!call.await() || !counts.hear(router)) return false;  // the peers have finished with their inboxes
    const bool fits = router.fits(d);

    const auto list = [&](u32, const Choice& c) {
      if (c.link == noLink) return;
      to.rows.at<int>(rankOf(c.link))[c.position] = rowOf(c.link);
      to.weights.at<float>(rankOf(c.link))[c.position] = c.weight;
    };
    if (!router.routeAll(d, call.watch(), fits, list)) return false;
    scatter(d, to, tokens);
    return !wait || call.barrier();  // the peers' tokens are here, once every block has passed
  });
}

// On one node, into any inboxes. The next round's barrier orders the peers' reads of a slot before it is written again.
// It needs no barrier to begin with, since it writes to no peer's inbox or stage.
extern "C" __global__ void __launch_bounds__(512, 1)
staged(const __grid_constant__ CallHandle handle, const __grid_constant__ Dispatch d, const __grid_constant__ MailboxHandle box,
       const __grid_constant__ Showing showing) {
  __shared__ Router router;
  __shared__ Shower::Wanted wanted;
  router.clear(d);
  __syncthreads();
  Mailbox::run(handle, box, 1, [&](Call& call, const Mailbox& mail, u32) {
    const Shower shower{d, showing, wanted};
    const Counts counts{call, mail, d, handle.digest};
    counts.send(router);
    shower.showTokens(call, 0);  // while the counts travel
    __syncthreads();
    if (!counts.hear(router)) return false;
    if (!router.fits(d)) return router.routeAll(d, call.watch(), false, [](u32, const Choice&) {});
    GOCCL_NO_UNROLL
    for (u32 round = 0;; shower.showTokens(call, ++round)) {
      if (!shower.showChoices(call, router, round) || !call.barrier()) return false;
      if (!shower.take(call, round)) return true;
    }
  });
}

// Ends once every rank of the node has ended its dispatch, and what it wrote is visible.
extern "C" __global__ void arrived(const __grid_constant__ CallHandle handle) {
  Call::runTogether(handle, [](Call&) { return true; });
}

// Takes the place of arrived in a job of several nodes. There relayed has done all the work, so this only
// shows that every rank has made the same call.
extern "C" __global__ void agreed(const __grid_constant__ CallHandle handle, const __grid_constant__ Mesh mesh) {
  const Lane lane{mesh, handle};
  Call::run(handle, 0, [&](Call&) { return lane.awaitRoom() && lane.post([](int) { return 0; }) && lane.awaitMessages() && lane.release(); });
}

// For several nodes, and for tokens too long for the stage. Ranks swap their counts, and then go through as many rounds as the
// one with the most tokens needs. What crosses the network is passed on a round later.
extern "C" __global__ void __launch_bounds__(512, 1)
relayed(const __grid_constant__ CallHandle handle, const __grid_constant__ Dispatch d, const __grid_constant__ Mesh mesh,
        const __grid_constant__ Relays relays) {
  __shared__ Router router;
  __shared__ Choice choices[chunk * mostChoices];
  __shared__ u32 counts[mostRanks], takers[mostRanks];
  const Lane lane{mesh, handle};
  Call::run(handle, 0, [&](Call& call) {
    router.clear(d);
    __syncthreads();
    router.count<false>(d);
    if (!swapCounts(d, lane, router, counts)) return false;
    router.settle(d);
    if (!router.fits(d)) return router.routeAll(d, call.watch(), false, [](u32, const Choice&) {});
    u32 most = d.count;
    lane.inTurn([&](int p) { most = greater(most, counts[p]); });
    most = ceilDiv(most, gridDim.x);

    const u32 rounds = ceilDiv(most, relays.perMessage) * relays.slices;
    Courier courier{d, relays, lane, takers, Teams(lesser(most, relays.perMessage) * lesser(d.ranks - 1, d.choices))};
    GOCCL_NO_UNROLL
    for (u32 round = 0; round <= rounds; ++round) {
      if (round < rounds) {
        const u32 slice = round % relays.slices;
        const Span<u32> tokens = blockTokens(d.count).piece(round / relays.slices, relays.perMessage);
        const Parcel own{{choices, u32(d.choices * sizeof(Choice))},
                         {d.scales + u64(tokens.start) * d.rowScales + courier.scalesOf(slice).start, 4 * d.rowScales},
                         {d.tokens + u64(tokens.start) * d.rowBytes + courier.bytesOf(slice).start, d.rowBytes},
                         {tokens.size, slice}};
        if (slice == 0 && !router.route(d, call.watch(), tokens, [&](u32 i, const Choice& c) { choices[i] = c; })) return false;
        if (!courier.handOut(own, true) || !courier.collect(0)) return false;
      }
      GOCCL_NO_UNROLL
      for (u32 n = 1; round > 0 && n < relays.mostSenders; ++n) {
        if (n < relays.senders[d.rank] && !courier.passOn(relays.sources[n - 1])) return false;
        if (!courier.collect(n)) return false;
      }
    }
    return true;
  });
}
