// Copies that several threads share.
#pragma once

#include <goccl/vector.h>

namespace goccl {
namespace detail {

// dst and src are equally far from a multiple of sizeof(Unit).
template <class Unit>
GOCCL_INLINE void copyIn(char* dst, const char* src, u64 bytes, Workers workers) {
  const u64 head = lesser(bytes, (0 - u64(dst)) % sizeof(Unit));
  const u64 units = (bytes - head) / sizeof(Unit);
  for (u64 i = workers.id; i < head; i += workers.count) dst[i] = src[i];
  transfer<4>(
      units, workers, [&](u64 i) { return reinterpret_cast<const Unit*>(src + head)[i]; },
      [&](u64 i, Unit v) { reinterpret_cast<Unit*>(dst + head)[i] = v; });
  for (u64 i = head + units * sizeof(Unit) + workers.id; i < bytes; i += workers.count) dst[i] = src[i];
}

}  // namespace detail

// Copies between ranges of any alignment that do not overlap. Every worker must call it. Which
// worker copies which byte is not specified, so they must meet before the bytes are used.
GOCCL_INLINE void copy(void* dst, const void* src, u64 bytes, Workers workers) {
  char* to = static_cast<char*>(dst);
  const char* from = static_cast<const char*>(src);
  jitter();
#ifdef GOCCL_HOST
  const u64 each = (bytes / workers.count + vectorBytes) / vectorBytes * vectorBytes;
  const u64 start = lesser(bytes, each * workers.id);
  __builtin_memcpy(to + start, from + start, lesser(each, bytes - start));
#else
  const u64 skew = u64(to) ^ u64(from);
  if (skew % 16 == 0) {
    detail::copyIn<uint4>(to, from, bytes, workers);
  } else if (skew % 4 == 0) {
    detail::copyIn<u32>(to, from, bytes, workers);
  } else {
    detail::copyIn<u8>(to, from, bytes, workers);
  }
#endif
  jitter();
}

}  // namespace goccl
