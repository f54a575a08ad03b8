// CUDA's integer intrinsics, and its casts that keep the bits.
#pragma once

#include <goccl/base.h>

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int i = 0; i < 64; ++i) reversed = reversed << 1 | (x >> i & 1);
  return reversed;
}

inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

namespace goccl::host::detail {
inline unsigned long long joined(unsigned low, unsigned high) { return static_cast<unsigned long long>(high) << 32 | low; }
}  // namespace goccl::host::detail

// Each of the selector's four low nibbles picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (goccl::host::detail::joined(low, high) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) { return goccl::host::detail::joined(low, high) << (n < 32 ? n : 32) >> 32; }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) { return goccl::host::detail::joined(low, high) >> (n < 32 ? n : 32); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return __funnelshift_lc(low, high, n % 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return __funnelshift_rc(low, high, n % 32); }

inline int __mulhi(int a, int b) { return static_cast<long long>(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return static_cast<__int128>(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return static_cast<unsigned __int128>(a) * b >> 64; }

inline int __float_as_int(float x) { return goccl::bitCast<int>(x); }
inline unsigned __float_as_uint(float x) { return goccl::bitCast<unsigned>(x); }
inline float __int_as_float(int x) { return goccl::bitCast<float>(x); }
inline float __uint_as_float(unsigned x) { return goccl::bitCast<float>(x); }
inline long long __double_as_longlong(double x) { return goccl::bitCast<long long>(x); }
inline double __longlong_as_double(long long x) { return goccl::bitCast<double>(x); }
