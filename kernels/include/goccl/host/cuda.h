// Everyday CUDA for the host: what a GPU's compiler declares by itself. Package jit includes it
// ahead of a source that does not build without it.
#pragma once

#include <assert.h>
#include <goccl/host.h>
#include <goccl/host/atomics.h>
#include <goccl/host/bits.h>
#include <goccl/host/maths.h>
#include <goccl/host/vectors.h>
#include <goccl/host/warps.h>
#include <string.h>

#include <cstdarg>
#include <cstdio>

#define __constant__
#ifndef __clang__
#define __builtin_assume(condition) static_cast<void>(0)
#endif

// It writes at once, since a Go program's exit does not flush C's buffers.
__attribute__((format(printf, 1, 2))) inline int gocclPrintf(const char* format, ...) {
  va_list args;
  va_start(args, format);
  const int written = vdprintf(1, format, args);
  va_end(args);
  return written;
}

namespace std {
using ::gocclPrintf;
}

#define printf(...) gocclPrintf(__VA_ARGS__)

// A cycle is a nanosecond.
inline long long clock64() { return goccl::host::nanoseconds(); }
inline void __nanosleep(unsigned) { goccl::host::yield(); }

// The CPU has no use for cache hints, but a loop may poll with those that bypass a GPU's L1.
template <class T> T __ldg(const T* p) { return *p; }
template <class T> T __ldca(const T* p) { return *p; }
template <class T> T __ldcs(const T* p) { return *p; }
template <class T> T __ldlu(const T* p) { return *p; }
template <class T> T __ldcg(const T* p) { asm volatile("" ::: "memory"); return *p; }
template <class T> T __ldcv(const T* p) { return __ldcg(p); }
template <class T> void __stwb(T* p, goccl::host::detail::Same<T> value) { *p = value; }
template <class T> void __stcg(T* p, goccl::host::detail::Same<T> value) { *p = value; }
template <class T> void __stcs(T* p, goccl::host::detail::Same<T> value) { *p = value; }
template <class T> void __stwt(T* p, goccl::host::detail::Same<T> value) { *p = value; }

inline int __syncthreads_count(int vote) {
  static thread_local unsigned total;  // it only grows, so it needs no resetting between calls
  const unsigned before = total;
  __syncthreads();  // every thread has read it
  total += vote != 0;
  __syncthreads();
  const unsigned after = total;
  __syncthreads();  // before any adds to it again
  return after - before;
}
