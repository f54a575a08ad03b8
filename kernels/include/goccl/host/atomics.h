// CUDA's atomics and fences. The CPU has one scope for all.
#pragma once

#include <goccl/host.h>

#include <type_traits>

namespace goccl::host::detail {

// T, in a parameter that takes no part in deducing it.
template <class T>
using Same = std::common_type_t<T>;

// T, if it is one of the types that a GPU has the function for.
template <class T, class... Allowed>
using Among = std::enable_if_t<(std::is_same_v<T, Allowed> || ...), T>;

// Replaces *p with f(*p), and returns what it held. An update that changes nothing may be a poll,
// so now and then one lets the block's other threads run.
template <class T, class F>
T update(T* p, F f) {
  jitter();
  T old, next;
  __atomic_load(p, &old, __ATOMIC_RELAXED);
  do next = f(old);
  while (!__atomic_compare_exchange(p, &old, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  static thread_local unsigned idle;
  if (__builtin_memcmp(&old, &next, sizeof old) == 0 && ++idle % 64 == 0) yield();
  return old;
}

template <class T>
T wrappingSum(T a, T b) {
  if constexpr (std::is_integral_v<T>) __builtin_add_overflow(a, b, &a);
  else a += b;
  return a;
}

}  // namespace goccl::host::detail

// result is in terms of old, value and any further parameter.
#define GOCCL_ATOMIC_IN_SCOPE(name, more, result, ...)                                            \
  template <class T>                                                                              \
  goccl::host::detail::Among<T, __VA_ARGS__> name(T* p, more goccl::host::detail::Same<T> value) { \
    return goccl::host::detail::update(p, [&](T old) -> T { return result; });                    \
  }
#define GOCCL_ATOMIC(name, more, ...)                      \
  GOCCL_ATOMIC_IN_SCOPE(name, more(), __VA_ARGS__)         \
  GOCCL_ATOMIC_IN_SCOPE(name##_block, more(), __VA_ARGS__) \
  GOCCL_ATOMIC_IN_SCOPE(name##_system, more(), __VA_ARGS__)
#define GOCCL_NO_MORE()
#define GOCCL_EXPECTED() goccl::host::detail::Same<T> expected,

GOCCL_ATOMIC(atomicAdd, GOCCL_NO_MORE, goccl::host::detail::wrappingSum(old, value), int, unsigned, unsigned long long, float, double)
GOCCL_ATOMIC(atomicSub, GOCCL_NO_MORE, unsigned(old) - unsigned(value), int, unsigned)
GOCCL_ATOMIC(atomicExch, GOCCL_NO_MORE, value, int, unsigned, unsigned long long, float)
GOCCL_ATOMIC(atomicMin, GOCCL_NO_MORE, value < old ? value : old, int, unsigned, long long, unsigned long long)
GOCCL_ATOMIC(atomicMax, GOCCL_NO_MORE, value > old ? value : old, int, unsigned, long long, unsigned long long)
GOCCL_ATOMIC(atomicAnd, GOCCL_NO_MORE, old & value, int, unsigned, long long, unsigned long long)
GOCCL_ATOMIC(atomicOr, GOCCL_NO_MORE, old | value, int, unsigned, long long, unsigned long long)
GOCCL_ATOMIC(atomicXor, GOCCL_NO_MORE, old ^ value, int, unsigned, long long, unsigned long long)
GOCCL_ATOMIC(atomicInc, GOCCL_NO_MORE, old >= value ? 0 : old + 1, unsigned)
GOCCL_ATOMIC(atomicDec, GOCCL_NO_MORE, old == 0 || old > value ? value : old - 1, unsigned)
GOCCL_ATOMIC(atomicCAS, GOCCL_EXPECTED, old == expected ? value : old, int, unsigned, unsigned long long, unsigned short)

#undef GOCCL_EXPECTED
#undef GOCCL_NO_MORE
#undef GOCCL_ATOMIC
#undef GOCCL_ATOMIC_IN_SCOPE

// Each orders all of the thread's earlier accesses before its later ones.
inline void __threadfence_system() { goccl::host::jitter(), __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __threadfence_system(); }
inline void __threadfence_block() { __threadfence_system(); }
