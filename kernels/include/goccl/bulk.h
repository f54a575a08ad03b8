// Fast paths for a block that is one CPU thread. Working a vector at a time, such a thread would spend
// most of its time on address arithmetic, and on moving vectors that are wider than its registers.
#pragma once

#include <goccl/reduce.h>

namespace goccl {

#ifdef GOCCL_HOST
namespace detail {

// Vectors that are reduced together, and how far beyond them cache lines are prefetched.
constexpr u32 bulkRun = 16, bulkAhead = 16;

// Reduces size elements from start on to out and twin, in loops plain enough for the compiler to vectorise.
template <class Op, class T, class From>
GOCCL_INLINE void reduceRun(u64 start, u64 size, int terms, From from, T* out, T* twin) {
  using E = Element<T>;
  const T *const head = from(0) + start, *const tail = from(terms - 1) + start;
  const auto finish = [&](auto sum) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (u64 j = 0; j < size; ++j) {
      const T result = E::narrow(Op::finish(Op::combine(sum(j), E::widen(tail[j])), terms));
      __builtin_memcpy(out + j, &result, sizeof result);  // GCC would not vectorise a struct's assignment
      __builtin_memcpy(twin + j, &result, sizeof result);
    }
  };
  if (terms == 2) {
    finish([&](u64 j) { return E::widen(head[j]); });
  } else {
    alignas(vectorBytes) typename E::Wide sums[bulkRun * Lanes<T>::count];
    const T* in = from(1) + start;
    for (u64 j = 0; j < size; ++j) sums[j] = Op::combine(E::widen(head[j]), E::widen(in[j]));
    for (int p = 2; p < terms - 1; ++p) {
      in = from(p) + start;
      for (u64 j = 0; j < size; ++j) sums[j] = Op::combine(sums[j], E::widen(in[j]));
    }
    finish([&](u64 j) { return sums[j]; });
  }
}

#ifdef GOCCL_HOST_CONVERTS_FLOAT16
// Returns f(0), f(1) and so on.
template <class F>
GOCCL_INLINE Float16Group::Floats eachLane(F f) {
  float lanes[Float16Group::count];
#ifndef __clang__
#pragma GCC unroll 1  // GCC vectorises only the loop, and clang only its unrolled form
#endif
  for (int i = 0; i < Float16Group::count; ++i) lanes[i] = f(i);
  Float16Group::Floats all;
  __builtin_memcpy(&all, lanes, sizeof all);
  return all;
}

// reduceRun with the CPU's conversions. The sums stay in registers, a vector at a time.
template <class Op, class From>
GOCCL_INLINE void reduceRun(u64 start, u64 size, int terms, From from, Float16* out, Float16* twin) {
  using G = Float16Group;
  constexpr int lanes = Lanes<Float16>::count, groups = lanes / G::count;
  for (u64 j = 0; j < size; j += lanes) {
    G::Floats sums[groups];
    GOCCL_UNROLL
    for (int g = 0; g < groups; ++g) sums[g] = G::widen(from(0) + start + j + g * G::count);
    for (int p = 1; p < terms; ++p) {
      const Float16* const in = from(p) + start + j;
      GOCCL_UNROLL
      for (int g = 0; g < groups; ++g) {
        const G::Floats term = G::widen(in + g * G::count);
        sums[g] = eachLane([&](int i) { return Op::combine(sums[g][i], term[i]); });
      }
    }
    GOCCL_UNROLL
    for (int g = 0; g < groups; ++g) {
      const G::Bits result = G::narrow(eachLane([&](int i) { return Op::finish(sums[g][i], terms); }));
      __builtin_memcpy(out + j + g * G::count, &result, sizeof result);
      __builtin_memcpy(twin + j + g * G::count, &result, sizeof result);
    }
  }
}
#endif

}  // namespace detail
#endif

// In a block of one CPU thread, combines the arrays from(0) to from(terms - 1) in that order, and
// writes the result to to(0) to to(copies - 1), as far as count elements make whole vectors. Any
// two arrays are the same or apart, and to(0) is read back. In other blocks it does nothing.
//
// The result is thisBlock(), starting at the first vector that is left for transfer to do.
template <class T, class Op, class From, class To>
[[nodiscard]] GOCCL_INLINE Workers reduceInBulk(u64 count, int terms, From from, int copies, To to) {
#if defined(GOCCL_HOST) && !defined(GOCCL_GENERAL)
  if (blockDim.x == 1 && terms > 1) {
    constexpr u64 lanes = Lanes<T>::count;
    const u64 vectors = count / lanes;
    for (u64 first = 0, asked = 0; first < vectors; first += detail::bulkRun) {
      // Prefetches for writing, which saves a second trip to the core that holds the cache lines.
      const u64 end = lesser(first + detail::bulkRun + detail::bulkAhead, vectors);
      for (int k = 0; k < copies; ++k) {
        const T* const out = to(k);
        for (u64 i = asked; i < end; ++i) __builtin_prefetch(out + i * lanes, 1);
      }
      asked = end;
      const u64 start = first * lanes, size = lesser<u64>(detail::bulkRun, vectors - first) * lanes;
      T* const out = to(0) + start;
      detail::reduceRun<Op>(start, size, terms, from, out, to(copies - 1) + start);
      for (int k = 1; k < copies - 1; ++k) {
        T* const copy = to(k) + start;
        for (u64 j = 0; j < size; j += lanes) __builtin_memcpy(copy + j, out + j, vectorBytes);
      }
    }
    return {u32(vectors), 1};
  }
#endif
  return thisBlock();
}

// The same for a copy of one array, which is apart from the others.
template <class T, class To>
[[nodiscard]] GOCCL_INLINE Workers copyInBulk(u64 count, const T* from, int copies, To to) {
#ifdef GOCCL_HOST
  if (blockDim.x == 1) {
    const u64 vectors = count / Lanes<T>::count;
    for (int k = 0; k < copies; ++k) __builtin_memcpy(to(k), from, vectors * vectorBytes);
    return {u32(vectors), 1};
  }
#endif
  return thisBlock();
}

}  // namespace goccl
