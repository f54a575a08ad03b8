package device_test

import (
	"testing"

	"github.com/goccl/goccl/jit"
)

// Each kernel counts the results that differ from those of Float16's own methods.
var halves = jit.Source{
	Name:    "halves.cu",
	Kernels: []string{"narrowAll", "reduceAll"},
	Text: `
#include <goccl/bulk.h>
using namespace goccl;

__global__ void narrowAll(u64* wrong) {
#ifdef GOCCL_HOST_CONVERTS_FLOAT16
  using G = detail::Float16Group;
  constexpr u32 run = 1024;
  u64 differ = 0;
  for (u64 first = 0; first < u64(1) << 32; first += run) {
    G::Floats in[run / G::count];
    G::Bits got[run / G::count];
    for (u32 i = 0; i < run; ++i) reinterpret_cast<u32*>(in)[i] = u32(first) + i;
    for (u32 g = 0; g < run / G::count; ++g) got[g] = G::narrow(in[g]);
    u16 bits = 0;
    for (u32 i = 0; i < run; ++i) bits |= reinterpret_cast<u16*>(got)[i] ^ Float16::narrow(bitCast<float>(u32(first) + i)).bits;
    differ += bits != 0;
  }
  *wrong = differ;
#endif
}

constexpr u32 all = 1 << 16;
static Float16 in[3][all], out[3][all];

template <class Op>
static u64 reduceWith(int terms) {
  if (reduceInBulk<Float16, Op>(all, terms, [](int p) { return in[p]; }, terms, [](int k) { return out[k]; }).id == 0) return all;
  u64 differ = 0;
  for (u32 i = 0; i < all; ++i) {
    float x = in[0][i].widen();
    for (int p = 1; p < terms; ++p) x = Op::combine(x, in[p][i].widen());
    const u16 want = Float16::narrow(Op::finish(x, terms)).bits;
    for (int k = 0; k < terms; ++k) differ += out[k][i].bits != want;
  }
  return differ;
}

// Every number meets -0, itself, its negative, and a few others.
__global__ void reduceAll(u64* wrong) {
  for (u32 round = 0; round < 6; ++round) {
    for (u32 i = 0; i < all; ++i) {
      in[0][i].bits = i;
      in[1][i].bits = round == 0 ? 0x8000 : round == 1 ? i : round == 2 ? i ^ 0x8000 : i * 40503 + round;
      in[2][i].bits = i * 25173 + round;
    }
    for (int terms = 2; terms <= 3; ++terms) {
      *wrong += reduceWith<Sum>(terms) + reduceWith<Prod>(terms) + reduceWith<Min>(terms) + reduceWith<Max>(terms) + reduceWith<Avg>(terms);
    }
  }
}
`,
}

func TestHostConvertsEveryFloat16AsTheArithmeticDoes(t *testing.T) {
	r := newRig(t, "host", halves)
	wrong := r.words(2)
	r.launch(r.stream, "narrowAll", 1, 1, wrong)
	r.launch(r.stream, "reduceAll", 1, 1, wrong+8)
	r.sync(r.stream)
	r.want(wrong, 0, 0)
}
