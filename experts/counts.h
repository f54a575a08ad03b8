// How the ranks of one node swap a dispatch's counts, as flagged packets.
#pragma once

#include "router.h"

// A rank's packets are its call's digest, and then its counts. The digest shows, with no barrier, that the calls match.
// Every thread of the grid calls send and then hear, and the block meets in between.
struct Counts {
  static constexpr u32 inVector = vectorBytes / 4;
  Call& call;
  const Mailbox& mail;
  const Dispatch& d;
  u64 digest;

  GOCCL_INLINE u32 vectors() const { return 1 + ceilDiv(d.bins(), inVector); }

  GOCCL_INLINE void send(Router& router) const {
    router.count<true>(d);
    GOCCL_NO_UNROLL
    for (u32 i = thisGrid().id; i < (d.ranks - 1) * vectors(); i += thisGrid().count) {
      const u32 n = i % vectors();
      mail.send(call.after(1 + i / vectors()), d.rank * vectors() + n, n == 0 ? Vector{{u32(digest), u32(digest >> 32)}} : loadVector(router.total, n - 1));
    }
  }

  // Settles the router. With a peer whose call differs it stalls, as a barrier would.
  GOCCL_INLINE bool hear(Router& router) const {
    bool ok = true;
    inBlock((d.ranks - 1) * vectors(), [&](u32 i) {
      const u32 rank = call.after(1 + i / vectors()), n = i % vectors();
      Vector v;
      const auto arrived = [&] { return mail.poll(rank * vectors() + n, v) && (n > 0 || (u64(v.word[1]) << 32 | v.word[0]) == digest); };
      if (!(ok = ok && call.watch()->until(nodePeer(rank), arrived)) || n == 0) return;
      times<inVector>([&](int j) { router.hear(d, rank, (n - 1) * inVector + j, v.word[j]); });
    });
    if (!__syncthreads_and(ok)) return false;
    router.settle(d);
    return true;
  }
};
