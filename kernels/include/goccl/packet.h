// Flagged packets. The flag shares a 64-bit word with the data, so the reader needs no fence and
// no signal. It orders nothing else. A flag must differ from what the memory held before: fresh
// memory holds 0.
#pragma once

#include <goccl/atomic.h>

namespace goccl {
namespace detail {

GOCCL_INLINE u64 flagged(u32 data, u32 flag) { return u64(flag) << 32 | data; }
GOCCL_INLINE bool hasFlag(u64 word, u32 flag) { return u32(word >> 32) == flag; }

}  // namespace detail

// Carries 4 bytes.
struct alignas(8) Packet8 {
  using Payload = u32;
  u64 word;

  GOCCL_INLINE void write(Payload data, u32 flag) { storeRelaxed(&word, detail::flagged(data, flag)); }

  // Reports whether the packet has arrived. If it has, data is its payload.
  GOCCL_INLINE bool poll(Payload& data, u32 flag) const {
    const u64 seen = loadRelaxed(&word);
    data = u32(seen);
    return detail::hasFlag(seen, flag);
  }
};

// Carries 8 bytes in one 16-byte access. Only 8 bytes are sure to arrive together, so each word
// has its own flag.
struct alignas(16) Packet16 {
  using Payload = u64;
  u64 word[2];

  GOCCL_INLINE void write(Payload data, u32 flag) {
    const u64 low = detail::flagged(u32(data), flag), high = detail::flagged(u32(data >> 32), flag);
#ifdef GOCCL_HOST
    storeRelaxed(&word[0], low);
    storeRelaxed(&word[1], high);
#else
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(word), "l"(low), "l"(high) : "memory");
#endif
  }

  GOCCL_INLINE bool poll(Payload& data, u32 flag) const {
    u64 low, high;
#ifdef GOCCL_HOST
    low = loadRelaxed(&word[0]);
    high = loadRelaxed(&word[1]);
#else
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(low), "=l"(high) : "l"(word) : "memory");
#endif
    data = high << 32 | u32(low);
    return detail::hasFlag(low, flag) & detail::hasFlag(high, flag);
  }
};

}  // namespace goccl
