// Reductions whose type and op are known only at run time, for the built-in general kernels. Those
// are the usual sources, built with GOCCL_GENERAL for elements of u8 and the op AnyOp. They count in
// bytes, and give the same bits in the same places as the kernels that are built for one kind.
#pragma once

#include <goccl/bulk.h>
#include <goccl/partial.h>

namespace goccl {

struct AnyOp;

namespace detail {

// The call's type and op, numbered as in package algorithms. Call::run sets them for its block.
struct Kind {
  enum Type : u8 { int8, uint8, int32, uint32, int64, uint64, float16, float32, float64, bfloat16, e4m3, e5m2 } type;
  enum Op : u8 { sum, prod, min, max, avg } op;

  GOCCL_INLINE bool float8() const { return type >= e4m3; }
  GOCCL_INLINE bool shortFloat() const { return type == float16 || type >= bfloat16; }
  GOCCL_INLINE bool integer() const { return type <= uint64; }
  GOCCL_INLINE bool inFloat() const { return !integer() && type != float64; }
  GOCCL_INLINE bool adds() const { return op == sum || op == avg; }

  // These are for integers.
  GOCCL_INLINE int bits() const { return type <= uint8 ? 8 : type <= uint32 ? 32 : 64; }
  GOCCL_INLINE bool hasSign() const { return type % 2 == 0; }
};

GOCCL_INLINE Kind& callKind() {
  static __shared__ Kind kind;
  return kind;
}

// A process may wait for these kernels to build, and every kernel gets a copy of all the arithmetic.
// So that is short rather than quick, but for sums of floats: it takes one element at a time.

template <class W>
GOCCL_INLINE W combineFloats(Kind kind, W a, W b) {
  return kind.adds() ? a + b : kind.op == Kind::prod ? a * b : kind.op == Kind::min ? Min::combine(a, b) : Max::combine(a, b);
}

template <class W>
GOCCL_INLINE W finishFloat(Kind kind, W x, int ranks) {
  return Element<W>::narrow(kind.op == Kind::avg ? Avg::finish(x, ranks) : x);
}

// Returns the word whose elements are f(x, y), for those of a and b. f gets them widened to 64 bits.
template <class F>
GOCCL_INLINE u64 eachElement(Kind kind, u64 a, u64 b, F f) {
  const int bits = kind.integer() ? kind.bits() : kind.inFloat() ? 32 : 64;
  const u64 mask = ~u64(0) >> (64 - bits), sign = kind.integer() && kind.hasSign() ? mask / 2 + 1 : 0;
  u64 result = 0;
  GOCCL_NO_UNROLL
  for (int at = 0; at < 64; at += bits) {
    const auto element = [&](u64 word) { return ((word >> at & mask) ^ sign) - sign; };
    result |= (f(element(a), element(b)) & mask) << at;
  }
  return result;
}

GOCCL_INLINE u64 combineWords(Kind kind, u64 a, u64 b) {
  return eachElement(kind, a, b, [&](u64 x, u64 y) -> u64 {
    if (kind.inFloat()) return bitCast<u32>(combineFloats(kind, bitCast<float>(u32(x)), bitCast<float>(u32(y))));
    if (!kind.integer()) return bitCast<u64>(combineFloats(kind, bitCast<double>(x), bitCast<double>(y)));
    const bool less = kind.hasSign() ? (long long)x < (long long)y : x < y;
    return kind.adds() ? x + y : kind.op == Kind::prod ? x * y : less == (kind.op == Kind::min) ? x : y;
  });
}

// For an average, or for float64.
GOCCL_INLINE u64 finishWord(Kind kind, u64 word, int ranks) {
  return eachElement(kind, word, 0, [&](u64 x, u64) -> u64 {
    if (kind.inFloat()) return bitCast<u32>(finishFloat(kind, bitCast<float>(u32(x)), ranks));
    if (!kind.integer()) return bitCast<u64>(finishFloat(kind, bitCast<double>(x), ranks));
    const bool negative = kind.hasSign() && (long long)x < 0;
    const u64 quotient = (negative ? 0 - x : x) / u32(ranks);
    return negative ? 0 - quotient : quotient;
  });
}

// The bits of an Accumulator of the call's kind, or half of them for 8-bit floats. Only floats of 16 and
// 8 bits use the second part.
struct Wide {
  Vector part[2];
};

// Returns the Wide whose words are f(x, y), for those of a and b.
template <class F>
GOCCL_INLINE Wide eachWord(Kind kind, const Wide& a, const Wide& b, F f) {
  constexpr int words = sizeof(Wide) / 8;
  struct Words {
    u64 word[words];
  };
  Words x = bitCast<Words>(a), y = bitCast<Words>(b);
  GOCCL_NO_UNROLL
  for (int i = 0; i < words; ++i) {  // rotate the words: a variable index would move them to local memory
    const u64 result = i < words / 2 || kind.shortFloat() ? f(x.word[0], y.word[0]) : 0;
    GOCCL_UNROLL
    for (int j = 1; j < words; ++j) x.word[j - 1] = x.word[j], y.word[j - 1] = y.word[j];
    x.word[words - 1] = result;
  }
  return bitCast<Wide>(x);
}

template <class T>
GOCCL_INLINE Wide widenAs(const Vector& v) {
  Accumulator<T, Sum> wide;
  wide.set(v);
  return bitCast<Wide>(wide);
}

template <class T>
GOCCL_INLINE Vector narrowAs(const Wide& wide) {
  struct Boxed {
    Accumulator<T, Sum> sum;
  };
  return bitCast<Boxed>(wide).sum.result(1);
}

// A vector of 8-bit floats is too much for one Wide, and a larger Wide would slow every other type. So
// each half of such a vector gets its own. The functions below see only the first half of a vector.
struct Halves {
  struct {
    u32 word[vectorBytes / 8];
  } first, second;
};

GOCCL_INLINE Vector secondHalf(const Vector& v) { return bitCast<Vector>(Halves{bitCast<Halves>(v).second, {}}); }

GOCCL_INLINE Vector joinHalves(const Vector& a, const Vector& b) {
  return bitCast<Vector>(Halves{bitCast<Halves>(a).first, bitCast<Halves>(b).first});
}

struct Floats {
  float lane[vectorBytes / 2];
};

template <class T>
GOCCL_INLINE Wide widenBytes(const Vector& v) {
  const auto in = bitCast<Lanes<T>>(v);
  Floats out;
  GOCCL_UNROLL
  for (int j = 0; j < vectorBytes / 2; ++j) out.lane[j] = in.lane[j].widen();
  return bitCast<Wide>(out);
}

template <class T>
GOCCL_INLINE Vector narrowBytes(const Wide& wide) {
  const auto in = bitCast<Floats>(wide);
  Lanes<T> out = {};
  GOCCL_UNROLL
  for (int j = 0; j < vectorBytes / 2; ++j) out.lane[j] = T::narrow(in.lane[j]);
  return bitCast<Vector>(out);
}

static __device__ __noinline__ Wide widenAny(Vector v) {
  const Kind::Type type = callKind().type;
  if (GOCCL_RARELY(callKind().float8())) return type == Kind::e4m3 ? widenBytes<Float8E4M3>(v) : widenBytes<Float8E5M2>(v);
  return type == Kind::float16 ? widenAs<Float16>(v) : type == Kind::bfloat16 ? widenAs<BFloat16>(v) : Wide{{v, Vector{}}};
}

static __device__ __noinline__ Wide combineAny(Wide a, Wide b) {
  const Kind kind = callKind();
  if (!kind.inFloat() || !kind.adds()) return eachWord(kind, a, b, [&](u64 x, u64 y) { return combineWords(kind, x, y); });
  GOCCL_UNROLL
  for (int k = 0; k < 2; ++k) {
    Accumulator<float, Sum> sum;
    sum.set(a.part[k]);
    sum.add(b.part[k]);
    a.part[k] = bitCast<Vector>(sum);
  }
  return a;
}

static __device__ __noinline__ Vector finishAny(Wide wide, int ranks) {
  const Kind kind = callKind();
  if (kind.op == Kind::avg || kind.type == Kind::float64) wide = eachWord(kind, wide, wide, [&](u64 x, u64) { return finishWord(kind, x, ranks); });
  if (kind.type == Kind::float16) return narrowAs<Float16>(wide);
  if (kind.type == Kind::bfloat16) return narrowAs<BFloat16>(wide);
  if (GOCCL_RARELY(kind.float8())) return kind.type == Kind::e4m3 ? narrowBytes<Float8E4M3>(wide) : narrowBytes<Float8E5M2>(wide);
  if (kind.type != Kind::float32) return wide.part[0];
  Accumulator<float, Sum> sum;
  sum.set(wide.part[0]);
  return sum.result(1);
}

// Accumulator::take for a second half. It is slower than two calls, but shorter wherever it is used.
static __device__ __noinline__ Wide takeHalf(int term, Wide sum, Vector v) {
  const Wide next = widenAny(v);
  return term == 0 ? next : combineAny(sum, next);
}

}  // namespace detail

template <>
class Accumulator<u8, AnyOp> {
 public:
  GOCCL_INLINE void set(const Vector& v) {
    wide = detail::widenAny(v);
    if (twice()) rest = detail::widenAny(detail::secondHalf(v));
  }

  GOCCL_INLINE void add(const Vector& v) { take(1, v); }

  GOCCL_INLINE void merge(const Accumulator& other) {
    wide = detail::combineAny(wide, other.wide);
    if (twice()) rest = detail::combineAny(rest, other.rest);
  }

  GOCCL_INLINE Vector result(int ranks) const {
    const Vector v = detail::finishAny(wide, ranks);
    return twice() ? detail::joinHalves(v, detail::finishAny(rest, ranks)) : v;
  }

  GOCCL_INLINE void take(int term, const Vector& v) {
    const detail::Wide next = detail::widenAny(v);
    wide = term == 0 ? next : detail::combineAny(wide, next);
    if (twice()) rest = detail::takeHalf(term, rest, detail::secondHalf(v));
  }

  static GOCCL_INLINE bool twice() { return GOCCL_RARELY(detail::callKind().float8()); }

  detail::Wide wide, rest = {};  // rest is for the second half of 8-bit floats
};

template <>
struct Partials<u8, AnyOp> {
  using Sum = Accumulator<u8, AnyOp>;

  void* data;
  bool single;

  GOCCL_INLINE u64 bytes(u64 count) const { return count * (single ? 1 : parts()) * vectorBytes; }

  GOCCL_INLINE Sum load(u32 i) const {
    if (single || parts() == 1) return of(loadVector(data, i));
    const auto two = [&](u32 at) { return detail::Wide{{loadVector(data, at), loadVector(data, at + 1)}}; };
    Sum sum;
    sum.wide = two(parts() * i);
    if (Sum::twice()) sum.rest = two(4 * i + 2);
    return sum;
  }

  GOCCL_INLINE void store(u32 i, const Sum& sum) const {
    const u32 at = parts() * i;
    storeVector(data, at, sum.wide.part[0]);
    if (parts() > 1) storeVector(data, at + 1, sum.wide.part[1]);
    if (Sum::twice()) storeVector(data, at + 2, sum.rest.part[0]), storeVector(data, at + 3, sum.rest.part[1]);
  }

  static GOCCL_INLINE Sum of(const Vector& term) {
    Sum sum;
    sum.set(term);
    return sum;
  }

  template <class Load>
  static GOCCL_INLINE Sum merge(u32 terms, Load load) {
    Sum sum = load(0);
    GOCCL_NO_UNROLL
    for (u32 i = 1; i < terms; ++i) sum.merge(load(i));
    return sum;
  }

 private:
  static GOCCL_INLINE u32 parts() { return Sum::twice() ? 4 : detail::callKind().shortFloat() ? 2 : 1; }
};

}  // namespace goccl
