// Multiplies runs of elements by a scalar, and lays the products side by side. It waits for no peer.
#include <goccl/launch.h>
#include <goccl/reduce.h>

using namespace goccl;

// There are runs of count elements. In src they begin stride elements apart. With one run, dst may be
// src. The scalar is at an address or, if that is null, in the low bytes of bits.
template <class T>
__global__ void __launch_bounds__(512, 1) scale(T* dst, T* src, u64 count, u64 stride, u32 runs, const T* scalar, u64 bits) {
  awaitEarlier();
  admitLater();
  struct Low {
    T part[sizeof bits / sizeof(T)];
  };
  const T factor = scalar ? *scalar : bitCast<Low>(bits).part[0];
  Lanes<T> factors;
  GOCCL_UNROLL
  for (int j = 0; j < Lanes<T>::count; ++j) factors.lane[j] = factor;

  // The threads form teams of a warp or more, so that many short runs are under way together.
  const Workers all = thisGrid();
  const u32 teams = lesser(runs, (all.count + 31) / 32), size = all.count / teams;
  if (all.id >= teams * size) return;
  GOCCL_NO_UNROLL
  for (u32 run = all.id / size; run < runs; run += teams) {
    const Array<T> in{src + run * stride, count}, out{dst + run * count, count};
    transfer<(sizeof(T) == 1 ? 2 : 4)>(  // bytes take longer to multiply than to load, and long to compile
        (count + Lanes<T>::count - 1) / Lanes<T>::count, Workers{all.id % size, size}, [&](u64 i) { return in.load(i); },
        [&](u64 i, const Vector& v) {
          Accumulator<T, Prod> product;
          product.set(v);
          product.add(bitCast<Vector>(factors));
          out.store(i, product.result(1));
        });
  }
}
