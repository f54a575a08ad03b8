// What dispatch and combine share: routes, and errors in a call's data.
#pragma once

#include "floats.h"

// Mirrored by package experts.
constexpr u32 mostRanks = 512, mostExperts = 1024, mostChoices = 32;
// The most tokens that a block routes at once: a bit of a word each.
constexpr u32 chunk = 32;

// A row on some rank. A token's route is its links in order of rank, filled up with noLink.
constexpr u32 noLink = ~0u;
GOCCL_INLINE u32 linkTo(u32 rank, u32 row) { return row * mostRanks + rank; }
GOCCL_INLINE u32 rankOf(u32 link) { return link % mostRanks; }
GOCCL_INLINE u32 rowOf(u32 link) { return link / mostRanks; }

// Mirrored by package watch, which puts them into words.
enum class BadData : u32 { index = 1, full, route, count, overflow };

// Fails the communicator over an item of this rank's data, and returns false.
GOCCL_INLINE bool refuse(Watch* watch, BadData why, u32 item, int peer = thisRank) {
  watch->fail(Failure(u32(why) << 28 | item), peer);
  return false;
}

// The run of a rank's tokens that falls to this block.
GOCCL_INLINE Span<u32> blockTokens(u32 tokens) { return Span<u32>{0, tokens}.piece(blockIdx.x, ceilDiv(tokens, gridDim.x)); }

template <class F>
GOCCL_INLINE void inBlock(u32 n, F f) {
  GOCCL_NO_UNROLL
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) f(i);
}

// Deals the pieces of tokens to warps in turn, with no division in the loop.
struct Pieces {
  u32 token, piece;

  GOCCL_INLINE Pieces(u32 each, Workers workers)
      : token(workers.id / warpLanes / each), piece(workers.id / warpLanes % each),
        each_(each), down_(workers.count / warpLanes / each), along_(workers.count / warpLanes % each) {}

  GOCCL_INLINE void advance() {
    token += down_, piece += along_;
    if (piece >= each_) piece -= each_, ++token;
  }

 private:
  u32 each_, down_, along_;
};

// Copies that a block's threads share out in teams of whole warps, so that several are under way at once.
class Teams {
 public:
  // For about so many jobs at a time.
  GOCCL_INLINE explicit Teams(u32 jobs)
      : count_(lesser(greater(jobs, 1), blockDim.x / warpLanes)), size_(blockDim.x / warpLanes / count_ * warpLanes), mine_(threadIdx.x / size_) {}

  // Every thread calls it for every job. The team whose turn it is calls job(workers).
  template <class Job>
  GOCCL_INLINE void next(Job job) {
    if (turn_ == mine_) job(Workers{threadIdx.x - mine_ * size_, size_});
    if (++turn_ == count_) turn_ = 0;
  }

 private:
  u32 count_, size_, mine_, turn_ = 0;
};

static __device__ __noinline__ void copyBytes(void* to, const void* from, u64 bytes, Workers workers) {
  if (bytes != 0) copy(to, from, bytes, workers);
}

// Which end of a copy is the caller's memory. It passes through the cache once, so that scratch stays there.
enum class Streams { neither, from, to };

// Copies a few rows, with Depth loads in flight to the end. copy takes its last ones, here most of them, one at a time.
template <int Depth = 4, Streams End = Streams::neither>
GOCCL_INLINE void copyRows(void* to, const void* from, u32 bytes, Workers workers) {
  if ((u64(to) | u64(from) | bytes) % vectorBytes != 0 || (onHost && blockDim.x == 1)) return copyBytes(to, from, bytes, workers);
  GOCCL_NO_UNROLL
  for (u32 first = workers.id, vectors = bytes / vectorBytes; first < vectors; first += Depth * workers.count) {
    const auto each = [&](auto f) {
      times<Depth>([&](int j) {
        if (const u32 i = first + j * workers.count; i < vectors) f(j, i);
      });
    };
    Vector v[Depth];
    each([&](int j, u32 i) { v[j] = End == Streams::from ? loadStreaming(from, i) : loadVector(from, i); });
    each([&](int j, u32 i) { End == Streams::to ? storeStreaming(to, i, v[j]) : storeVector(to, i, v[j]); });
  }
}

// Atomics on shared memory. The host would build a source twice if it used CUDA's.
#ifdef GOCCL_HOST
GOCCL_INLINE u32 sharedAdd(u32& word, u32 n) { return __atomic_fetch_add(&word, n, __ATOMIC_RELAXED); }
GOCCL_INLINE void sharedMax(u32& word, u32 n) {
  for (u32 old = 0; old < n && !__atomic_compare_exchange_n(&word, &old, n, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {}
}
GOCCL_INLINE u32 sharedOr(u32& word, u32 bits) { return __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED); }
GOCCL_INLINE u32 ones(u32 bits) { return __builtin_popcount(bits); }
#else
GOCCL_INLINE u32 sharedAdd(u32& word, u32 n) { return atomicAdd(&word, n); }
GOCCL_INLINE void sharedMax(u32& word, u32 n) { atomicMax(&word, n); }
GOCCL_INLINE u32 sharedOr(u32& word, u32 bits) { return atomicOr(&word, bits); }
GOCCL_INLINE u32 ones(u32 bits) { return __popc(bits); }
#endif
