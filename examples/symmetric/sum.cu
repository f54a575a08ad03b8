#include <goccl/goccl.h>

using namespace goccl;

// Loads vector i at system scope, so that a copy in this GPU's caches cannot stand in for it.
GOCCL_INLINE Vector loadSystem(const void* base, u32 i) {
#ifdef GOCCL_HOST
  return loadVector(base, i);
#else
  Vector v;
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
               : "l"(static_cast<const Vector*>(base) + i));
  return v;
#endif
}

// Adds up every rank's copy of a symmetric buffer.
extern "C" __global__ void sum(float* out, Window copies, int ranks, u32 count) {
  const Workers all = thisGrid();
  for (u32 i = all.id; i < count / Lanes<float>::count; i += all.count) {
    const auto total = reduce<float, Sum>(ranks, [&](int place) { return loadSystem(copies.at(place), i); });
    storeVector(out, i, total.result(ranks));
  }
}
