// Makes inputs and checks results where they lie. It shares no arithmetic with the collectives.
//
// Inputs are whole numbers so small that every partial result is exact, in any order.
#include <goccl/atomic.h>
#include <goccl/float8.h>

using namespace goccl;
using T = GOCCL_TYPE;

// As algorithms.Op numbers them.
enum Op : u32 { sum, prod, least, greatest, avg };

struct Pattern {
  u32 salt, op, ranks;
  u32 mask;    // of an input's random bits
  u32 active;  // how many ranks have such bits at one index

  GOCCL_INLINE u32 hash(u64 index) const {
    u32 h = (u32(index) + u32(index >> 32) * 0x632be5abu + salt) * 0x9e3779b1u;
    h = (h ^ h >> 15) * 0x85ebca6bu;
    return h ^ h >> 13;
  }

  GOCCL_INLINE u32 input(u32 rank, u32 h) const {
    u32 turn = rank + ((h & 0xffff) * ranks >> 16);
    turn = turn < ranks ? turn : turn - ranks;
    u32 x = (h + rank * 0x7feb352du) * 0x846ca68bu;
    x = (x ^ x >> 16) * 0x2c1b3c6du;
    return (op == prod) + (turn < active ? x >> 8 & mask : 0);
  }
};

template <class E>
GOCCL_INLINE E quotient(int value, int divisor, E*) {
  return divisor == 1 ? E(value) : E(E(value) / divisor);
}
GOCCL_INLINE Float16 quotient(int value, int divisor, Float16*) { return Float16::narrow(float(value) / divisor); }
GOCCL_INLINE BFloat16 quotient(int value, int divisor, BFloat16*) { return BFloat16::narrow(float(value) / divisor); }
GOCCL_INLINE Float8E4M3 quotient(int value, int divisor, Float8E4M3*) { return Float8E4M3::narrow(float(value) / divisor); }
GOCCL_INLINE Float8E5M2 quotient(int value, int divisor, Float8E5M2*) { return Float8E5M2::narrow(float(value) / divisor); }

template <int Bytes> struct Word;
template <> struct Word<1> { using Type = u8; };
template <> struct Word<2> { using Type = u16; };
template <> struct Word<4> { using Type = u32; };
template <> struct Word<8> { using Type = u64; };
using Bits = Word<sizeof(T)>::Type;

GOCCL_INLINE Bits bitsOf(u32 value, u32 divisor) { return bitCast<Bits>(quotient(value, divisor, (T*)nullptr)); }

// A host thread takes runs of elements, which its compiler vectorises.
constexpr u32 run = onHost ? 256 : 1;

template <class F>
GOCCL_INLINE void eachRun(u64 count, F f) {
  const Workers w = thisGrid();
  for (u64 first = u64(w.id) * run; first < count; first += u64(w.count) * run) {
    f(first, u32(lesser<u64>(run, count - first)));
  }
}

extern "C" __global__ void fill(Bits* data, u64 count, Pattern p, u32 rank) {
  eachRun(count, [&](u64 first, u32 n) {
    for (u32 i = 0; i < n; ++i) data[first + i] = bitsOf(p.input(rank, p.hash(first + i)), 1);
  });
}

// All ones is NaN, -1 or too large: never a right result.
extern "C" __global__ void poison(Bits* data, u64 count) {
  eachRun(count, [&](u64 first, u32 n) {
    for (u32 i = 0; i < n; ++i) data[first + i] = Bits(~0ull);
  });
}

// Counts the elements that do not combine the inputs from index on of these ranks.
extern "C" __global__ void verify(const Bits* data, u64 count, Pattern p, u32 firstRank, u32 ranks, u64 index, u64* wrong) {
  u64 found = 0;
  eachRun(count, [&](u64 first, u32 n) {
    u32 h[run], want[run];
    for (u32 i = 0; i < n; ++i) {
      h[i] = p.hash(index + first + i);
      want[i] = p.input(firstRank, h[i]);
    }
    for (u32 rank = firstRank + 1; rank < firstRank + ranks; ++rank) {
      for (u32 i = 0; i < n; ++i) {
        const u32 a = want[i], b = p.input(rank, h[i]);
        want[i] = p.op == prod ? a * b : p.op == least ? lesser(a, b) : p.op == greatest ? a + b - lesser(a, b) : a + b;
      }
    }
    for (u32 i = 0; i < n; ++i) found += data[first + i] != bitsOf(want[i], p.op == avg ? ranks : 1);
  });
  if (found) addRelaxed(wrong, found);
}
