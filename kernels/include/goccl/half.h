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

#if defined(GOCCL_HOST) && (defined(__F16C__) || defined(__aarch64__))
#define GOCCL_HOST_CONVERTS_FLOAT16 1

namespace detail {

// Float16s that the CPU converts with one instruction. Float16's own methods do without those: a
// compiler vectorises their arithmetic in a loop, and would not vectorise an instruction for one.
struct Float16Group {
#ifdef __F16C__
  static constexpr int count = 8;
#else
  static constexpr int count = 4;
#endif
  using Floats = float __attribute__((vector_size(4 * count)));
  using Bits = u16 __attribute__((vector_size(2 * count)));

  // As Float16::widen, but that a signalling NaN turns quiet. narrow does not tell them apart.
  static GOCCL_INLINE Floats widen(const Float16* from) {
    Bits bits;
    Floats x;
    __builtin_memcpy(&bits, from, sizeof bits);
#ifdef __F16C__
    asm("vcvtph2ps %1, %0" : "=x"(x) : "x"(bits));
#else
    asm("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(bits));
#endif
    return x;
  }

  // As Float16::narrow.
  static GOCCL_INLINE Bits narrow(Floats x) {
    using Words = int __attribute__((vector_size(sizeof x)));
    // The instructions keep a NaN's sign and the top of its payload, so make that 0x7fff.
    const Words nan = x != x;
    x = Floats((Words(x) | nan) ^ nan << 31);
    Bits bits;
#ifdef __F16C__
    asm("vcvtps2ph $0, %1, %0" : "=x"(bits) : "x"(x));
#else
    asm("fcvtn %0.4h, %1.4s" : "=w"(bits) : "w"(x));
#endif
    return bits;
  }
};

}  // namespace detail
#endif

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
