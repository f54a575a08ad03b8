// Works out, on the sender, where each token will lie on each rank, and where in its experts' lists.
//
// Ranks and experts are both bins, the ranks first. A token's place in a bin is the number of tokens
// that go there from lower ranks, and from earlier in this one. Every block counts all of its rank's
// tokens, which is quicker than waiting for the others' counts.
#pragma once

#include "route.h"

// A dispatch's arguments. Mirrored by packDispatch.
struct Dispatch {
  char *inTokens, *tokens;
  float *inScales, *scales;
  int *inRows, *indices;
  float *inWeights, *weights;
  int *inCounts, *inSources;
  u32* route;
  u32 count, capacity;          // tokens here, and rows in an inbox
  u32 rowBytes, rowScales;
  u32 experts, choices, local;  // in all, for a token, and on a rank
  u32 localInverse;             // 2^20 / local, rounded up
  u32 rank, ranks;

  GOCCL_INLINE u32 bins() const { return ranks + experts; }
  GOCCL_INLINE u32 homeOf(u32 expert) const { return expert * localInverse >> 20; }
};

// How much of a block's tokens is read into the cache while the block waits: what it first asks for afterwards.
constexpr u32 aheadBytes = 64 << 10;

// One of a token's choices, once it is routed.
struct Choice {
  u32 link, position;  // the latter in the inbox's lists
  float weight;
};

// It lies in shared memory. Every thread of the block calls its methods: clear, count, settle and fits,
// and then route or routeAll.
struct Router {
  static constexpr u32 mostBins = mostRanks + mostExperts;
  alignas(Vector) u32 total[mostBins];  // this rank's tokens, and after hear all ranks'
  u32 next[mostBins];                   // the place of the block's next token
  u32 takers[mostBins];                 // a bit for each token of the chunk that goes to the bin

  GOCCL_INLINE void clear(const Dispatch& d) {
    inBlock(ceilDiv(d.bins(), 16) * 16, [&](u32 bin) { total[bin] = next[bin] = takers[bin] = 0; });
  }

  // The block has met since clear.
  template <bool OneNode>
  GOCCL_INLINE void count(const Dispatch& d) {
    const u32 first = blockTokens(d.count).start;
    const bool inFours = d.choices % 4 == 0 && u64(d.indices) % sizeof(Four) == 0;
    inBlock(d.count, [&](u32 token) {
      u32* const bins = token < first ? next : total;
      const int* const indices = d.indices + token * d.choices;
      u64 seen = 0;
      GOCCL_NO_UNROLL
      for (u32 k = 0; k < d.choices; k += 8) {
        u32 expert[8];
        if (inFours) {  // neighbouring threads' loads lie apart, so each is costly
          times<2>([&](int n) {
            Four four = {{~0u, ~0u, ~0u, ~0u}};
            if (k + 4 * n < d.choices) four = reinterpret_cast<const Four*>(indices + k)[n];
            times<4>([&](int j) { expert[4 * n + j] = four.index[j]; });
          });
        } else {
          times<8>([&](int j) { expert[j] = k + j < d.choices ? indices[k + j] : -1; });
        }
        times<8>([&](int j) {
          if (expert[j] >= d.experts) return;
          const u32 home = d.homeOf(expert[j]);
          sharedAdd(bins[d.ranks + expert[j]], 1);
          if (OneNode || d.ranks <= 64 ? !(seen >> home & 1) : leads(d, indices, k + j)) sharedAdd(bins[home], 1);
          seen |= u64(1) << home % 64;
        });
      }
    });
    __syncthreads();
    inBlock(d.bins(), [&](u32 bin) { total[bin] += next[bin]; });
    if (blockIdx.x == 0 && threadIdx.x == d.rank % blockDim.x) d.inSources[d.rank] = total[d.rank];
    __syncthreads();
  }

  // Adds another rank's count of a bin. Any one thread calls it.
  GOCCL_INLINE void hear(const Dispatch& d, u32 rank, u32 bin, u32 n) {
    sharedAdd(total[bin], n);
    if (rank < d.rank) sharedAdd(next[bin], n);
    if (bin == d.rank && blockIdx.x == 0) d.inSources[rank] = n;
  }

  // Puts each rank's experts' lists end to end. The block has met since hear.
  GOCCL_INLINE void settle(const Dispatch& d) {
    inBlock(d.experts, [&](u32 expert) {
      u32 before = 0;
      for (u32 e = d.homeOf(expert) * d.local; e < expert; ++e) before += total[d.ranks + e];
      next[d.ranks + expert] += before;
    });
    inBlock(blockIdx.x == 0 ? d.local : 0, [&](u32 i) {
      const u32 expert = d.rank * d.local + i;
      d.inCounts[i] = expert < d.experts ? total[d.ranks + expert] : 0;
    });
  }

  // Routes the block's next chunk of tokens, and calls visit(i, choice) for each of their choices.
  // It is false if the data is bad. What it has visited is in range all the same.
  template <class Visit>
  GOCCL_INLINE bool route(const Dispatch& d, Watch* watch, Span<u32> tokens, Visit visit) {
    const int* const indices = d.indices + tokens.start * d.choices;
    bool ok = true;
    inBlock(tokens.size * d.choices, [&](u32 i) {
      const u32 t = i / d.choices, expert = indices[i];
      if (expert == ~0u || !ok) return;
      if (expert >= d.experts || sharedOr(takers[d.ranks + expert], 1u << t) >> t & 1) ok = refuse(watch, BadData::index, tokens.start + t);
      if (ok) sharedOr(takers[d.homeOf(expert)], 1u << t);
    });
    if (!__syncthreads_and(ok)) return false;

    inBlock(tokens.size * d.choices, [&](u32 i) {
      const u32 t = i / d.choices, k = i - t * d.choices, expert = indices[i], home = expert == ~0u ? 0 : d.homeOf(expert);
      u32 lower = 0, all = 0;  // of the ranks that the token goes to
      for (u32 rank = 0; rank < d.ranks; ++rank) {
        if (rank == home) lower = all;
        all += takers[rank] >> t & 1;
      }
      u32* const links = d.route + (tokens.start + t) * d.choices;
      if (k >= all) links[k] = noLink;
      if (expert == ~0u) return visit(i, Choice{noLink, 0, 0});
      const auto place = [&](u32 bin) { return next[bin] + ones(takers[bin] & ((1u << t) - 1)); };
      if (total[home] > d.capacity) {  // then even a row that fits may have a position that does not
        if (place(home) >= d.capacity) ok = ok && refuse(watch, BadData::full, tokens.start + t, jobPeer(home));
        return;
      }
      const Choice choice{linkTo(home, place(home)), place(d.ranks + expert), d.weights[tokens.start * d.choices + i]};
      if (leads(d, indices + t * d.choices, k)) links[lower] = choice.link;
      visit(i, choice);
    });
    if (!__syncthreads_and(ok)) return false;
    inBlock(d.bins(), [&](u32 bin) { next[bin] += ones(takers[bin]), takers[bin] = 0; });
    return __syncthreads(), true;
  }

  // Whether every rank's inbox has room. All blocks of all ranks find the same.
  GOCCL_INLINE bool fits(const Dispatch& d) const {
    bool ok = true;
    inBlock(d.ranks, [&](u32 rank) { ok &= total[rank] <= d.capacity; });
    return __syncthreads_and(ok);
  }

  // Routes all of the block's tokens. If some do not fit, that finds them, and it ends in failure.
  template <class Visit>
  GOCCL_INLINE bool routeAll(const Dispatch& d, Watch* watch, bool fits, Visit visit) {
    const Span<u32> mine = blockTokens(d.count);
    GOCCL_NO_UNROLL
    for (u32 i = 0; i * chunk < mine.size; ++i) {
      if (!route(d, watch, mine.piece(i, chunk), visit)) return false;
    }
    if (!fits && threadIdx.x == 0) (void)watch->until(thisRank, [] { return false; });  // for the block that has them to say so
    return fits;
  }

 private:
  struct alignas(16) Four {
    u32 index[4];
  };

  // Whether choice k is the first of its token's that lives on that rank.
  static GOCCL_INLINE bool leads(const Dispatch& d, const int* indices, u32 k) {
    bool first = true;
    GOCCL_NO_UNROLL
    for (u32 j = 0; j < k; ++j) first &= u32(indices[j]) >= d.experts || d.homeOf(indices[j]) != d.homeOf(indices[k]);
    return first;
  }
};
