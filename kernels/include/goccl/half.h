// 16-bit floats. Arithmetic on them is done in float.
#pragma once

#include <goccl/base.h>

namespace goccl {

// IEEE 754 binary16.
struct Float16 {
  u16 bits;

  GOCCL_INLINE float widen() const {
#ifdef GOCCL_HOST
    // The product moves the exponent's bias, and normalises subnormals on the way.
    const u32 magnitude = u32(bits & 0x7fff) << 13;
    const u32 scaled = bitCast<u32>(bitCast<float>(magnitude) * 0x1p112f);
    const u32 special = magnitude >= 0x0f800000 ? 0x7f800000 : 0;
    return bitCast<float>(scaled | special | u32(bits & 0x8000) << 16);
#else
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
#endif
  }

  // Rounds to the nearest, ties to even.
  static GOCCL_INLINE Float16 narrow(float x) {
#ifdef GOCCL_HOST
    const u32 all = bitCast<u32>(x), magnitude = all & 0x7fffffff;
    // Floats near 0.5 are as far apart as subnormal halves, so the sum does the rounding.
    const u32 subnormal = bitCast<u32>(bitCast<float>(magnitude) + 0.5f) - 0x3f000000;
    const u32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const u32 finite = magnitude < 113u << 23 ? subnormal : lesser(normal, 0x7c00u);
    return {u16(magnitude > 0x7f800000 ? 0x7fff : finite | (all >> 16 & 0x8000))};
#else
    Float16 h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h.bits) : "f"(x));
    return h;
#endif
  }
};

// The high half of a float.
struct BFloat16 {
  u16 bits;

  GOCCL_INLINE float widen() const { return bitCast<float>(u32(bits) << 16); }

  // Rounds to the nearest, ties to even.
  static GOCCL_INLINE BFloat16 narrow(float x) {
#if __CUDA_ARCH__ >= 800
    BFloat16 h;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h.bits) : "f"(x));
    return h;
#else
    const u32 all = bitCast<u32>(x);
    return {u16(x != x ? 0x7fff : (all + 0x7fff + (all >> 16 & 1)) >> 16)};
#endif
  }
};

}  // namespace goccl
