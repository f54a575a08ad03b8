// Lets CUDA C++ compile for the CPU. A block is an OS thread, and its threads are fibers.
// No standard header is included, to keep builds short.
#pragma once

#define GOCCL_HOST 1

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// In a function this implies static, and it still lets "static __shared__" compile.
#define __shared__ thread_local
// __restrict__ is already a keyword of g++ and clang++.

namespace goccl {
struct CallHandle;
}

namespace goccl::host {
namespace detail {

// Word, Lane, Runtime, Export and version mirror internal/sys/hostrt/hostrt.h.
constexpr unsigned long version = 0x676f63636c000002;

// The runtime's thread-local words.
enum Word { ThreadIndex, BlockIndex, Threads, Blocks, Checking };

// One thread's part in a warp function.
struct Lane {
  unsigned mask, members;  // the lanes that it waits for, and those that came
  unsigned long long value, values[32];
};

// Filled in by the loader.
struct Runtime {
  long words;  // from the thread pointer to the words
  int (*barrier)(int vote);  // returns whether any thread's vote was not zero
  void (*yield)();
  void (*jitter)();
  unsigned long long (*nanoseconds)();
  void (*meetWarp)(Lane*);
};
__attribute__((used)) static Runtime runtime asm("goccl_host_runtime");

// A word never changes as one thread of a kernel sees it, so the asm names no memory and the
// compiler may lift it out of loops. A thread_local of a loaded object would cost a call.
template <Word W>
__forceinline__ unsigned word() {
  unsigned long value;
#if defined(__x86_64__)
  asm("movq goccl_host_runtime(%%rip), %0\n\t"
      "movl %%fs:%c1(%0), %k0"
      : "=r"(value)
      : "i"(4 * W));
#elif defined(__aarch64__)
  unsigned long thread;
  asm("adrp %0, goccl_host_runtime\n\t"
      "ldr %0, [%0, :lo12:goccl_host_runtime]\n\t"
      "mrs %1, tpidr_el0\n\t"
      "add %0, %0, %1\n\t"
      "ldr %w0, [%0, %2]"
      : "=r"(value), "=r"(thread)
      : "i"(4 * W));
#else
#error "goccl's host device needs amd64 or arm64"
#endif
  return static_cast<unsigned>(value);
}

struct Dim {
  unsigned x, y, z;
};

__forceinline__ bool any(bool vote) { return word<Threads>() == 1 ? vote : runtime.barrier(vote); }

// Layout places parameters P as a C struct would, starting at byte At.
template <unsigned long At, class... P>
struct Layout {
  static constexpr unsigned long size = At, align = 1;
  template <auto Kernel, class... A>
  static __forceinline__ void call(const char*, const A&... found) {
    Kernel(found...);
  }
};

template <unsigned long At, class P, class... More>
struct Layout<At, P, More...> {
  static constexpr unsigned long offset = (At + alignof(P) - 1) / alignof(P) * alignof(P);
  using Rest = Layout<offset + sizeof(P), More...>;
  static constexpr unsigned long size = Rest::size;
  static constexpr unsigned long align = alignof(P) > Rest::align ? alignof(P) : Rest::align;
  template <auto Kernel, class... A>
  static __forceinline__ void call(const char* args, const A&... found) {
    Rest::template call<Kernel>(args, found..., *reinterpret_cast<const P*>(args + offset));
  }
};

template <class... P>
Layout<0, P...> layoutOf(void (*)(P...));

template <class... P>
constexpr bool isCall(void (*)(CallHandle, P...)) { return true; }
constexpr bool isCall(...) { return false; }

// GOCCL_WAITS_YIELD sets it.
template <class>
constexpr bool waitsYield = false;

struct Export {
  unsigned long version;
  Runtime* runtime;
  void (*run)(const char* args);
  unsigned long size;  // of the argument block, without tail padding
  unsigned align;      // of the same
  unsigned call;       // whether the kernel is a collective's, and yields in every wait
};

template <auto Kernel>
constexpr Export describe(bool yields) {
  using Args = decltype(layoutOf(Kernel));
  static_assert(Args::align <= 64, "a kernel's parameter may be aligned to 64 bytes at most");
  return {version, &runtime, [](const char* args) { Args::template call<Kernel>(args); },
          Args::size, Args::align, yields && isCall(Kernel)};
}

}  // namespace detail

// Reports whether the device is in checking mode.
__forceinline__ bool checking() { return detail::word<detail::Checking>(); }

// Lets the block's other threads run, and other OS threads. Every spinning wait must call it.
// In a source with GOCCL_WAITS_YIELD, the kernel may then go on on another OS thread.
__forceinline__ void yield() { detail::runtime.yield(); }

// In checking mode, delays this thread at random.
__forceinline__ void jitter() {
  if (__builtin_expect(checking(), 0)) detail::runtime.jitter();
}

// Reads the monotonic clock.
__forceinline__ unsigned long long nanoseconds() { return detail::runtime.nanoseconds(); }

}  // namespace goccl::host

#define GOCCL_HOST_DIM(w, rest) \
  (::goccl::host::detail::Dim{::goccl::host::detail::word<::goccl::host::detail::w>(), rest, rest})
#define threadIdx GOCCL_HOST_DIM(ThreadIndex, 0)
#define blockIdx GOCCL_HOST_DIM(BlockIndex, 0)
#define blockDim GOCCL_HOST_DIM(Threads, 1)
#define gridDim GOCCL_HOST_DIM(Blocks, 1)

// Threads that have returned take no part in these.
__forceinline__ void __syncthreads() { goccl::host::detail::any(false); }
__forceinline__ int __syncthreads_or(int vote) { return goccl::host::detail::any(vote != 0); }
__forceinline__ int __syncthreads_and(int vote) { return !goccl::host::detail::any(vote == 0); }

// Offers a kernel to the loader under the name symbol.
#define GOCCL_HOST_EXPORT(symbol, ...)                                                       \
  extern "C" __attribute__((visibility("default"))) const ::goccl::host::detail::Export symbol = \
      ::goccl::host::detail::describe<__VA_ARGS__>(::goccl::host::detail::waitsYield<void>);
