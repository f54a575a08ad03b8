// Comes before each source. It makes goccl's headers build for the CPU with a GPU's layouts and
// loops, which is what Go expects of the cuda device.
//
// The headers choose layouts by onHost, and instructions by GOCCL_HOST. So the first is false here
// and the second defined, except for the headers named below.
#include <goccl/host.h>

extern "C" void* memcpy(void*, const void*, unsigned long) noexcept;
inline void __syncwarp() {}  // goccl meets a warp only to let the next kernel start early

// For the kernel of a schedule.
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline uint4 __ldg(const uint4* from) { return *from; }
inline bool __isGlobal(const void*) { return true; }
#define __builtin_assume(fact) ((void)0)

// For the collectives for inference. Their atomics are on shared memory, and a block's fibers take turns.
inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) noexcept { return 1 / __builtin_sqrtf(x); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned atomicAdd(unsigned* word, unsigned n) { return __atomic_fetch_add(word, n, __ATOMIC_RELAXED); }
inline void atomicMax(unsigned* word, unsigned n) {
  for (unsigned old = 0; old < n && !__atomic_compare_exchange_n(word, &old, n, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {}
}
inline unsigned atomicOr(unsigned* word, unsigned bits) { return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED); }
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  goccl::host::detail::Lane self = {mask};
  memcpy(&self.value, &value, sizeof value);
  goccl::host::detail::runtime.meetWarp(&self);
  memcpy(&value, &self.values[threadIdx.x % 32 ^ flip], sizeof value);
  return value;
}

#undef GOCCL_HOST
#include <goccl/base.h>
#define GOCCL_HOST 1

#include <goccl/watch.h>

// Fibers have no warps, so tiles are dealt to single threads.
#define onHost true
#include <goccl/dealer.h>
#undef onHost

// The mailbox chooses its packets by GOCCL_HOST. What it includes needs the CPU's instructions.
#include <goccl/call.h>
#include <goccl/packet.h>
#include <goccl/reduce.h>
#undef GOCCL_HOST
#include <goccl/mailbox.h>
#define GOCCL_HOST 1

#include <goccl/goccl.h>
#undef GOCCL_HOST  // a source has the kernels that it has on a GPU

namespace fakecuda {

template <int N>
struct Parameters {
  unsigned count;
  struct { unsigned offset, size; } at[N + 1];
};

template <class... P>
constexpr Parameters<sizeof...(P)> parametersOf(void (*)(P...)) {
  Parameters<sizeof...(P)> all{};
  unsigned end = 0;
  const auto add = [&](unsigned size, unsigned alignment) {
    const unsigned offset = (end + alignment - 1) / alignment * alignment;
    all.at[all.count++] = {offset, size};
    end = offset + size;
  };
  (add(sizeof(P), alignof(P)), ...);
  return all;
}

}  // namespace fakecuda

// What driver/running.c looks for.
#define FAKECUDA_EXPORT(symbol, ...)      \
  GOCCL_HOST_EXPORT(symbol, __VA_ARGS__) \
  extern "C" __attribute__((visibility("default"))) const auto symbol##_parameters = fakecuda::parametersOf(__VA_ARGS__);
