// How a dispatch's tokens reach ordinary inboxes on one node. A rank shows them on its own stage, and
// each rank takes those that chose it. So a token is written to scratch once, not once for each rank.
#pragma once

#include "router.h"
#include "stage.h"

// A slot has a header, then the round's choices, then its scales and its tokens. Mirrored by dispatchPlan.stage.
struct Showing {
  Stage<2> stage;
  u32 scalesAt, tokensAt, halfBytes;

  // Peers still read them after the last barrier, so calls alternate between the stage's halves.
  GOCCL_INLINE Window slots(const Call& call, u32 round) const { return stage.slot(round).after(call.parity() * halfBytes); }
};

// A block's part in it. Every thread calls showTokens, showChoices and then, after a barrier, take.
struct Shower {
  struct alignas(16) Header {
    u32 count, more;  // tokens in the slot, and whether the block has others left
  };
  // The round's tokens that chose this rank, in shared memory. Token t of rank p's slot has the number t × ranks + p.
  struct Wanted {
    u32 rows[chunk * mostNodeRanks];  // by number: 1 + its row here, or 0
    u16 numbers[chunk * mostNodeRanks];
    u32 count;
  };
  const Dispatch& d;
  const Showing& s;
  Wanted& wanted;

  static GOCCL_INLINE Choice* choicesIn(char* slot) { return reinterpret_cast<Choice*>(slot + sizeof(Header)); }

  GOCCL_INLINE void showTokens(Call& call, u32 round) const {
    const Span<u32> tokens = s.stage.tokens(d.count, round);
    char* const slot = s.slots(call, round).at(d.rank);
    copyRows<8, Streams::from>(slot + s.tokensAt, d.tokens + u64(tokens.start) * d.rowBytes, tokens.size * d.rowBytes, thisBlock());
    if (d.rowScales > 0) copyBytes(slot + s.scalesAt, d.scales + u64(tokens.start) * d.rowScales, 4 * tokens.size * d.rowScales, thisBlock());
  }

  GOCCL_INLINE bool showChoices(Call& call, Router& router, u32 round) const {
    const Span<u32> tokens = s.stage.tokens(d.count, round), next = s.stage.tokens(d.count, round + 1);
    char* const slot = s.slots(call, round).at(d.rank);
    // Its __syncthreads also order the last round's reads of wanted before these writes.
    if (!router.route(d, call.watch(), tokens, [&](u32 i, const Choice& c) { choicesIn(slot)[i] = c; })) return false;
    inBlock(s.stage.perRound * d.ranks, [&](u32 i) { wanted.rows[i] = 0; });
    if (threadIdx.x == 0) wanted.count = 0, *reinterpret_cast<Header*>(slot) = {tokens.size, next.size > 0};
    prefetch(d.tokens + u64(next.start) * d.rowBytes, lesser(next.size * d.rowBytes, aheadBytes));  // memory is idle during the barrier
    return true;
  }

  // Returns whether any rank has more to show. The block of this number finds the same on every rank.
  GOCCL_INLINE bool take(Call& call, u32 round) const {
    const Window slots = s.slots(call, round);
    const u32 ranks = call.ranks();
    bool last = true;
    inBlock(s.stage.perRound * d.choices * ranks, [&](u32 j) {
      const u32 i = j / ranks, p = j % ranks, t = i / d.choices;
      const Header header = *slots.at<Header>(p);
      const Choice c = choicesIn(slots.at(p))[i];
      last &= !header.more;
      if (t >= header.count || c.link == noLink || rankOf(c.link) != d.rank) return;
      d.inRows[c.position] = rowOf(c.link), d.inWeights[c.position] = c.weight;
      // Several choices may name the same row.
      if (sharedOr(wanted.rows[t * ranks + p], 1 + rowOf(c.link)) == 0) wanted.numbers[sharedAdd(wanted.count, 1)] = t * ranks + p;
    });
    last = __syncthreads_and(last);

    // Neighbouring rows are mostly from different ranks, so that all links are busy. A row's last piece is its scales.
    constexpr u32 each = pieceBytes<8>;
    const u32 pieces = ceilDiv(d.rowBytes, each);
    GOCCL_NO_UNROLL
    for (Pieces at(pieces + (d.rowScales > 0), thisBlock()); at.token < wanted.count; at.advance()) {
      const u32 number = wanted.numbers[at.token], t = number / ranks;
      const u64 row = wanted.rows[number] - 1;
      const char* const slot = slots.at(number % ranks);
      if (at.piece == pieces) {
        copyBytes(d.inScales + row * d.rowScales, slot + s.scalesAt + 4 * t * d.rowScales, 4 * d.rowScales, thisWarp());
        continue;
      }
      const Span<u32> bytes = Span<u32>{0, d.rowBytes}.piece(at.piece, each);
      copyRows<8, Streams::to>(d.inTokens + row * d.rowBytes + bytes.start, slot + s.tokensAt + t * d.rowBytes + bytes.start, bytes.size, thisWarp());
    }
    return !last;
  }
};
