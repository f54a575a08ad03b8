// CUDA's warp functions. A block's threads are fibers, so the lanes of a warp really wait for each other.
#pragma once

#include <goccl/host.h>

#include <type_traits>

constexpr int warpSize = 32;

namespace goccl::host::detail {

inline unsigned lane() { return word<ThreadIndex>() % 32; }

// Meets the lanes of a mask that have not returned, and learns each one's value.
template <class T>
class Meeting {
  static_assert(sizeof(T) <= sizeof(Lane::value), "a warp function takes at most 8 bytes");

 public:
  Meeting(unsigned mask, T value) {
    self_.mask = mask | 1u << lane();
    self_.value = 0;
    __builtin_memcpy(&self_.value, &value, sizeof value);
    runtime.meetWarp(&self_);
  }

  unsigned members() const { return self_.members; }

  // A GPU leaves the value of an absent lane undefined. Here it is zero.
  T of(unsigned from) const {
    T value{};
    if (members() >> from & 1) __builtin_memcpy(&value, &self_.values[from], sizeof value);
    return value;
  }

  // The members whose value has the same bits as this lane's.
  unsigned alike() const {
    unsigned lanes = 0;
    for (unsigned i = 0; i < 32; ++i) lanes |= unsigned(members() >> i & 1 && self_.values[i] == self_.value) << i;
    return lanes;
  }

  template <class F>
  T fold(F f) const {
    T result = of(lane());
    for (unsigned i = 0; i < 32; ++i) {
      if (members() >> i & 1 && i != lane()) result = f(result, of(i));
    }
    return result;
  }

 private:
  Lane self_;
};

// The first lane of this one's part, when the warp is divided into parts of a width.
inline unsigned firstLane(int width) { return lane() & -width; }

template <class T>
T shuffle(unsigned mask, T value, unsigned from, bool inRange) {
  return Meeting(mask, value).of(inRange ? from : lane());
}

}  // namespace goccl::host::detail

inline void __syncwarp(unsigned mask = ~0u) { goccl::host::detail::Meeting(mask, 0); }

// The unary plus widens small integers, as the overloads on a GPU do.
template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  using namespace goccl::host::detail;
  return shuffle(mask, +value, firstLane(width) + (source & (width - 1)), true);
}

template <class T>
auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  using namespace goccl::host::detail;
  return shuffle(mask, +value, lane() - delta % 32, delta % 32 <= lane() - firstLane(width));
}

template <class T>
auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  using namespace goccl::host::detail;
  return shuffle(mask, +value, lane() + delta % 32, lane() + delta % 32 < firstLane(width) + width);
}

// A lane can read from an earlier part of the warp, but not from a later one.
template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  using namespace goccl::host::detail;
  const unsigned from = lane() ^ (flip & 31);
  return shuffle(mask, +value, from, from < firstLane(width) + width);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const goccl::host::detail::Meeting votes(mask, vote != 0);
  return vote ? votes.alike() : votes.members() & ~votes.alike();
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  return goccl::host::detail::Meeting(mask, value).alike();
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* same) {
  const goccl::host::detail::Meeting values(mask, value);
  *same = values.alike() == values.members();
  return *same ? values.members() : 0;
}

inline int __uni_sync(unsigned mask, int vote) {
  int same;
  __match_all_sync(mask, vote != 0, &same);
  return same;
}

#define GOCCL_WARP_REDUCE(op, T, result)                                                        \
  inline T __reduce_##op##_sync(unsigned mask, T value) {                                       \
    return goccl::host::detail::Meeting(mask, value).fold([](T a, T b) -> T { return result; }); \
  }

GOCCL_WARP_REDUCE(add, int, unsigned(a) + unsigned(b))
GOCCL_WARP_REDUCE(add, unsigned, a + b)
GOCCL_WARP_REDUCE(min, int, a < b ? a : b)
GOCCL_WARP_REDUCE(min, unsigned, a < b ? a : b)
GOCCL_WARP_REDUCE(max, int, a > b ? a : b)
GOCCL_WARP_REDUCE(max, unsigned, a > b ? a : b)
GOCCL_WARP_REDUCE(and, unsigned, a & b)
GOCCL_WARP_REDUCE(or, unsigned, a | b)
GOCCL_WARP_REDUCE(xor, unsigned, a ^ b)

#undef GOCCL_WARP_REDUCE
