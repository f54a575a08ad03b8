// The ops, and vectors combined by them.
#pragma once

#include <goccl/float8.h>
#include <goccl/half.h>
#include <goccl/vector.h>

namespace goccl {

// How an element type is computed with: in Wide, whose bits fit in Bits.
template <class T>
struct Element;

namespace detail {

template <class T, class B>
struct IntegerElement {
  using Wide = T;
  using Bits = B;
  static constexpr bool floating = false;
  static GOCCL_INLINE T widen(T x) { return x; }
  static GOCCL_INLINE T narrow(T x) { return x; }
};

template <class T, class B>
struct FloatElement : IntegerElement<T, B> {
  static constexpr bool floating = true;
  // One NaN for all: which operand's payload survives is up to the compiler.
  static GOCCL_INLINE T narrow(T x) { return x == x ? x : bitCast<T>(~B(0) >> 1); }
};

template <class T>
struct ShortFloatElement {
  using Wide = float;
  static GOCCL_INLINE float widen(T x) { return x.widen(); }
  static GOCCL_INLINE T narrow(float x) { return T::narrow(x); }
};

}  // namespace detail

template <> struct Element<signed char> : detail::IntegerElement<signed char, u32> {};
template <> struct Element<u8> : detail::IntegerElement<u8, u32> {};
template <> struct Element<int> : detail::IntegerElement<int, u32> {};
template <> struct Element<u32> : detail::IntegerElement<u32, u32> {};
template <> struct Element<long long> : detail::IntegerElement<long long, u64> {};
template <> struct Element<u64> : detail::IntegerElement<u64, u64> {};
template <> struct Element<float> : detail::FloatElement<float, u32> {};
template <> struct Element<double> : detail::FloatElement<double, u64> {};
template <> struct Element<Float16> : detail::ShortFloatElement<Float16> {};
template <> struct Element<BFloat16> : detail::ShortFloatElement<BFloat16> {};
template <> struct Element<Float8E4M3> : detail::ShortFloatElement<Float8E4M3> {};
template <> struct Element<Float8E5M2> : detail::ShortFloatElement<Float8E5M2> {};

namespace detail {

struct Unscaled {
  template <class W>
  static GOCCL_INLINE W finish(W x, int) {
    return x;
  }
};

// IEEE 754's minimum or maximum: NaN wins, and -0 is less than +0.
template <bool Least>
struct Extreme : Unscaled {
  template <class W>
  static GOCCL_INLINE W combine(W a, W b) {
    const W pick = (Least ? a < b : a > b) ? a : b;
    if constexpr (Element<W>::floating) {
      using B = typename Element<W>::Bits;
      const B x = bitCast<B>(a), y = bitCast<B>(b);
      const W tie = bitCast<W>(B(Least ? x | y : x & y));
      const W ordered = a == b ? tie : pick;
      return a != a ? a : ordered;
    } else {
      return pick;
    }
  }
};

}  // namespace detail

// Integers are added and multiplied as unsigned, which wraps.
struct Sum : detail::Unscaled {
  template <class W>
  static GOCCL_INLINE W combine(W a, W b) {
    using B = typename Element<W>::Bits;
    if constexpr (Element<W>::floating) return a + b;
    else return W(B(a) + B(b));
  }
};

struct Prod : detail::Unscaled {
  template <class W>
  static GOCCL_INLINE W combine(W a, W b) {
    using B = typename Element<W>::Bits;
    if constexpr (Element<W>::floating) return a * b;
    else return W(B(a) * B(b));
  }
};

using Min = detail::Extreme<true>;
using Max = detail::Extreme<false>;

struct Avg : Sum {
  template <class W>
  static GOCCL_INLINE W finish(W x, int ranks) {
    return W(x / ranks);
  }
};

// A running result, one vector wide.
template <class T, class Op>
class Accumulator {
 public:
  GOCCL_INLINE void set(const Vector& v) {
    const auto in = bitCast<Lanes<T>>(v);
    each([&](int j) { lane_[j] = Element<T>::widen(in.lane[j]); });
  }

  GOCCL_INLINE void add(const Vector& v) {
    const auto in = bitCast<Lanes<T>>(v);
    each([&](int j) { lane_[j] = Op::combine(lane_[j], Element<T>::widen(in.lane[j])); });
  }

  // Sets on the first term and adds the later ones.
  GOCCL_INLINE void take(int term, const Vector& v) { term == 0 ? set(v) : add(v); }

  // The result of an operation over this many ranks.
  GOCCL_INLINE Vector result(int ranks) const {
    Lanes<T> out;
    each([&](int j) { out.lane[j] = Element<T>::narrow(Op::finish(lane_[j], ranks)); });
    return bitCast<Vector>(out);
  }

 private:
  // Host compilers vectorise the loop better than its unrolled form.
  template <class F>
  static GOCCL_INLINE void each(F f) {
#ifdef GOCCL_HOST
#pragma GCC unroll 1
#else
#pragma unroll
#endif
    for (int j = 0; j < Lanes<T>::count; ++j) f(j);
  }

  typename Element<T>::Wide lane_[Lanes<T>::count];
};

// Combines load(0) to load(terms - 1), in that order.
template <class T, class Op, class Load>
GOCCL_INLINE Accumulator<T, Op> reduce(int terms, Load load) {
  Accumulator<T, Op> sum;
  if constexpr (onHost) {
    sum.set(load(0));
    for (int i = 1; i < terms; ++i) sum.add(load(i));
  } else {
    constexpr int batch = detail::inFlight<8, 4>;
    for (int first = 0; first < terms; first += batch) {
      Vector v[batch];
      GOCCL_UNROLL
      for (int j = 0; j < batch; ++j) {
        if (first + j < terms) v[j] = load(first + j);
      }
      GOCCL_UNROLL
      for (int j = 0; j < batch; ++j) {
        if (first + j < terms) sum.take(first + j, v[j]);
      }
    }
  }
  return sum;
}

}  // namespace goccl
