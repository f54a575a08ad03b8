// Unfinished reductions in memory, so that ranks can pass them on without rounding.
#pragma once

#include <goccl/reduce.h>

namespace goccl {

// An array of accumulators. Those of 16-bit floats take two vectors each and those of 8-bit floats four,
// except in an array of single terms, which holds the elements as they are. In Go that number is
// algorithms.Type.PartialVectors.
template <class T, class Op>
struct Partials {
  using Sum = Accumulator<T, Op>;
  static constexpr int parts = sizeof(Sum) / vectorBytes;

  void* data;
  bool single;

  GOCCL_INLINE u64 bytes(u64 count) const { return count * (single ? 1 : parts) * vectorBytes; }

  GOCCL_INLINE Sum load(u32 i) const {
    if (parts > 1 && single) return of(loadVector(data, i));
    Vectors stored;
    GOCCL_UNROLL
    for (int k = 0; k < parts; ++k) stored.part[k] = loadVector(data, parts * i + k);
    return bitCast<Boxed>(stored).sum;
  }

  // Not for an array of single terms: store their vectors.
  GOCCL_INLINE void store(u32 i, const Sum& sum) const {
    const auto stored = bitCast<Vectors>(sum);
    GOCCL_UNROLL
    for (int k = 0; k < parts; ++k) storeVector(data, parts * i + k, stored.part[k]);
  }

  static GOCCL_INLINE Sum of(const Vector& term) {
    Sum sum;
    sum.set(term);
    return sum;
  }

  // Combines load(0) to load(terms - 1), which are accumulators, in that order.
  template <class Load>
  static GOCCL_INLINE Sum merge(u32 terms, Load load) {
    struct Wide {
      Accumulator<typename Element<T>::Wide, Op> part[parts];
    };
    auto sum = bitCast<Wide>(load(0));
    for (u32 i = 1; i < terms; ++i) {
      const auto next = bitCast<Vectors>(load(i));
      GOCCL_UNROLL
      for (int k = 0; k < parts; ++k) sum.part[k].add(next.part[k]);
    }
    return bitCast<Boxed>(sum).sum;
  }

 private:
  struct Vectors {
    Vector part[parts];
  };

  // Compilers warn of a copy straight into a class with private members.
  struct Boxed {
    Sum sum;
  };
};

}  // namespace goccl
