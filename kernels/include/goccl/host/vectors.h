// CUDA's vector types, with a GPU's sizes and alignments.
#pragma once

#include <goccl/host.h>

#define GOCCL_VECTORS(name, T)                                                        \
  struct name##1 { T x; };                                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct name##3 { T x, y, z; };                                                      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };       \
  inline name##1 make_##name##1(T x) { return {x}; }                                  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                          \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                  \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

GOCCL_VECTORS(char, signed char)
GOCCL_VECTORS(uchar, unsigned char)
GOCCL_VECTORS(short, short)
GOCCL_VECTORS(ushort, unsigned short)
GOCCL_VECTORS(int, int)
GOCCL_VECTORS(uint, unsigned)
GOCCL_VECTORS(long, long)
GOCCL_VECTORS(ulong, unsigned long)
GOCCL_VECTORS(longlong, long long)
GOCCL_VECTORS(ulonglong, unsigned long long)
GOCCL_VECTORS(float, float)
GOCCL_VECTORS(double, double)

#undef GOCCL_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : dim3(v.x, v.y, v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

// The built-in variables get the types that they have on a GPU.
#undef threadIdx
#undef blockIdx
#undef blockDim
#undef gridDim
#define threadIdx (::uint3{GOCCL_HOST_DIM(ThreadIndex, 0).x, 0, 0})
#define blockIdx (::uint3{GOCCL_HOST_DIM(BlockIndex, 0).x, 0, 0})
#define blockDim (::dim3{GOCCL_HOST_DIM(Threads, 1).x})
#define gridDim (::dim3{GOCCL_HOST_DIM(Blocks, 1).x})
