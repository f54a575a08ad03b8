// A combine's arguments, and the rows that it asks of each rank.
#pragma once

#include "route.h"

using T = GOCCL_TYPE;

// Mirrored by packCombine.
struct Combine {
  T *dst, *results;
  const u32* route;
  u32 count, capacity;  // tokens here, and rows of results
  u32 hidden, choices, ranks;

  GOCCL_INLINE u32 link(u32 token, u32 k) const { return k < choices ? route[token * choices + k] : noLink; }
  GOCCL_INLINE bool valid(u32 link) const { return rankOf(link) < ranks && rowOf(link) < capacity; }

  // Whether a token's links are in order of rank, as far as this lane of a warp can tell. Those of a route that
  // is still zeros are not, nor those of one for more tokens than dst has. The rank of noLink is the highest.
  GOCCL_INLINE bool ordered(u32 token, u32 lane) const {
    bool ok = true;
    GOCCL_NO_UNROLL
    for (u32 k = lane + 1; k < choices; k += warpLanes) ok &= link(token, k) == noLink || rankOf(link(token, k - 1)) < rankOf(link(token, k));
    return ok;
  }
};

// A run of tokens has a run of rows on each rank. A rank asks for that, so only it needs the route.
struct Request {
  u32 first, rows;
  u32 tokens;  // that the asker has in all
};

// A token in whose route this thread has found a fault. If ranks' calls differ, a good route may look bad,
// so it is reported only once the peers have been heard from.
struct Fault {
  static constexpr u32 none = ~0u;
  u32 token = none;

  // True if there is nothing to report.
  GOCCL_INLINE bool report(Watch* watch) const { return !GOCCL_RARELY(token != none) || refuse(watch, BadData::route, token); }
};

// Works out the requests for at most chunk tokens at a time. They are in range even if the route is not. It lies in
// shared memory. The block calls clear, and then note and request in turn, and meets between any two of them.
template <u32 Ranks>
struct Needs {
  // Two maxima for each rank: of ~row, and of (row + 1) × chunk + the token that needs it.
  u32 notFirst[Ranks], end[Ranks];

  GOCCL_INLINE void clear(const Combine& c) {
    inBlock(c.ranks, [&](u32 p) { notFirst[p] = end[p] = 0; });
  }

  GOCCL_INLINE void note(const Combine& c, Span<u32> tokens, Fault& fault) {
    inBlock(tokens.size * c.choices, [&](u32 i) {
      const u32 t = i / c.choices, k = i - t * c.choices, link = c.link(tokens.start + t, k);
      const u32 before = c.link(tokens.start + t, k - 1);  // loaded even if it is not needed, so that the loads overlap
      if (link == noLink) return;
      if (!c.valid(link) || (k > 0 && rankOf(before) >= rankOf(link))) return void(fault.token = tokens.start + t);
      sharedMax(notFirst[rankOf(link)], ~rowOf(link)), sharedMax(end[rankOf(link)], (rowOf(link) + 1) * chunk + t);
    });
  }

  // One thread calls it for a rank p. It is a fault if the tokens span more than most rows there.
  GOCCL_INLINE Request request(const Combine& c, Span<u32> tokens, u32 p, u32 most, Fault& fault) {
    const u32 last = end[p], first = last == 0 ? 0 : ~notFirst[p], rows = last / chunk - first;
    notFirst[p] = end[p] = 0;
    if (rows > most) fault.token = tokens.start + last % chunk;
    return {first, lesser(rows, most), c.count};
  }
};
