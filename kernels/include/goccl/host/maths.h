// CUDA's maths: the C library's, and what CUDA adds. The fast intrinsics are the precise functions.
#pragma once

#include <math.h>
#include <stdlib.h>

// An int beside an unsigned is taken as unsigned, and a float beside a double as double.
#define GOCCL_MIN_MAX(A, B, least, most)                        \
  inline decltype(A() + B()) min(A x, B y) {                    \
    const decltype(A() + B()) a = x, b = y;                     \
    return least;                                               \
  }                                                             \
  inline decltype(A() + B()) max(A x, B y) {                    \
    const decltype(A() + B()) a = x, b = y;                     \
    return most;                                                \
  }
#define GOCCL_MIN_MAX_OF(A, B, ...) \
  GOCCL_MIN_MAX(A, A, __VA_ARGS__) GOCCL_MIN_MAX(A, B, __VA_ARGS__) GOCCL_MIN_MAX(B, A, __VA_ARGS__) GOCCL_MIN_MAX(B, B, __VA_ARGS__)

namespace goccl::host::detail {
using Unsigned = unsigned;
using UnsignedLong = unsigned long;
using Long64 = long long;
using Unsigned64 = unsigned long long;

// Converts a whole number as a GPU does: it saturates, and NaN gives 0.
template <class T>
T saturated(float x, T least, T most) {
  return x != x ? 0 : x <= float(least) ? least : x >= float(most) ? most : T(x);
}
}  // namespace goccl::host::detail

GOCCL_MIN_MAX_OF(int, goccl::host::detail::Unsigned, a < b ? a : b, a > b ? a : b)
GOCCL_MIN_MAX_OF(long, goccl::host::detail::UnsignedLong, a < b ? a : b, a > b ? a : b)
GOCCL_MIN_MAX_OF(goccl::host::detail::Long64, goccl::host::detail::Unsigned64, a < b ? a : b, a > b ? a : b)
GOCCL_MIN_MAX_OF(float, double, fmin(a, b), fmax(a, b))

#undef GOCCL_MIN_MAX_OF
#undef GOCCL_MIN_MAX

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

// These are macros because some versions of the C library declare the names.
inline float gocclRsqrtf(float x) { return 1 / sqrt(double(x)); }
inline float gocclRsqrt(float x) { return gocclRsqrtf(x); }
inline double gocclRsqrt(double x) { return 1 / sqrt(x); }
#define rsqrt gocclRsqrt
#define rsqrtf gocclRsqrtf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf

inline float __saturatef(float x) { return x > 0 ? fminf(x, 1) : 0; }
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }

// The host never fuses a product with a sum unless asked to.
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }

#define GOCCL_ROUNDING(mode, round)                                                                                    \
  inline int __float2int_##mode(float x) { return goccl::host::detail::saturated(round(x), -__INT_MAX__ - 1, __INT_MAX__); } \
  inline unsigned __float2uint_##mode(float x) { return goccl::host::detail::saturated(round(x), 0u, ~0u); }

GOCCL_ROUNDING(rn, rintf)
GOCCL_ROUNDING(rz, truncf)
GOCCL_ROUNDING(ru, ceilf)
GOCCL_ROUNDING(rd, floorf)

#undef GOCCL_ROUNDING
