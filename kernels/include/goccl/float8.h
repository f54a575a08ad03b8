// 8-bit floats, in the formats of the Open Compute Project. Arithmetic on them is done in float.
//
// narrow rounds to the nearest, ties to even. A finite number that is too large becomes the largest
// one of its sign, and every NaN becomes 0x7f. GPUs before sm_89 have no instruction for that.
#pragma once

#include <goccl/half.h>

namespace goccl {
namespace detail {

// narrow, for anything but NaN. Largest is the bits of the largest finite number.
template <u32 Fraction, u32 Bias, u32 Largest>
GOCCL_INLINE u32 roundToByte(float x) {
  constexpr u32 dropped = 23 - Fraction, rebias = (127 - Bias) << 23;
  // Floats near this one are as far apart as subnormal results, so a sum with it does the rounding.
  constexpr u32 coarse = (128 - Bias + dropped) << 23;
  const u32 all = bitCast<u32>(x), magnitude = lesser(all & 0x7fffffff, (Largest << dropped) + rebias);
  const u32 subnormal = bitCast<u32>(bitCast<float>(magnitude) + bitCast<float>(coarse)) - coarse;
  const u32 normal = (magnitude - rebias + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
  return (magnitude < rebias + (1 << 23) ? subnormal : normal) | (all >> 24 & 0x80);
}

}  // namespace detail

// 4 bits of exponent and 3 of fraction, up to 448. It has no infinity, which narrow takes for too large.
struct Float8E4M3 {
  u8 bits;

  GOCCL_INLINE float widen() const {
#if __CUDA_ARCH__ >= 890
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(u16(bits)));
    return Float16{u16(halves)}.widen();
#else
    // The same fields in a Float16, whose exponent's bias is 8 more.
    const u32 magnitude = bits & 0x7f;
    return Float16{u16((magnitude == 0x7f ? 0x7fff : magnitude << 7) | (bits & 0x80) << 8)}.widen() * 256;
#endif
  }

  static GOCCL_INLINE Float8E4M3 narrow(float x) {
#if __CUDA_ARCH__ >= 890
    u16 rounded;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(rounded) : "f"(x));
#else
    const u32 rounded = detail::roundToByte<3, 7, 0x7e>(x);
#endif
    return {u8(x != x ? 0x7f : rounded)};
  }
};

// The high half of a Float16, up to 57,344. An infinity stays one.
struct Float8E5M2 {
  u8 bits;

  GOCCL_INLINE float widen() const { return Float16{u16(bits << 8)}.widen(); }

  static GOCCL_INLINE Float8E5M2 narrow(float x) {
#if __CUDA_ARCH__ >= 890
    u16 rounded;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(rounded) : "f"(x));
#else
    const u32 rounded = detail::roundToByte<2, 15, 0x7b>(x);
#endif
    const bool infinite = bitCast<u32>(x) << 1 == 0xff000000;  // its bits follow those of the largest number
    return {u8(x != x ? 0x7f : rounded + infinite)};
  }
};

}  // namespace goccl
