// A counting semaphore between two ranks.
#pragma once

#include <goccl/watch.h>

namespace goccl {

// Counts grow for ever and are compared by their difference, so launches can reuse a semaphore and
// wrap-around does no harm. One thread at a time may signal, and one at a time may wait.
struct Semaphore {
  u64* inbound;  // local: the peer's signals. Then come the waits done, and the signals sent.
  u64* remote;   // the peer's inbound count
  Watch* watch;
  int peer;

  // What this thread did before, and what it has synchronised with, is visible to the peer once
  // its matching wait returns.
  GOCCL_INLINE void signal() const {
    jitter();
    storeRelease(remote, ++sent());
    jitter();
  }

  // False after a timeout or an abort: the kernel must then return.
  [[nodiscard]] GOCCL_INLINE bool wait() const {
    const u64 want = ++taken();
    return watch->until(jobPeer(peer), [&] { return reached(loadAcquire(inbound), want); });
  }

  // Takes a signal if there is one, as wait would.
  [[nodiscard]] GOCCL_INLINE bool poll() const {
    jitter();
    if (!reached(loadAcquire(inbound), taken() + 1)) return false;
    ++taken();
    return true;
  }

  // The relaxed forms pace two ranks but order no data.
  GOCCL_INLINE void relaxedSignal() const {
    jitter();
    storeRelaxed(remote, ++sent());
  }

  [[nodiscard]] GOCCL_INLINE bool relaxedWait() const {
    const u64 want = ++taken();
    return watch->until(jobPeer(peer), [&] { return reached(loadRelaxed(inbound), want); });
  }

 private:
  // A cache line away from the word that the peer writes.
  GOCCL_INLINE u64& taken() const { return inbound[8]; }
  GOCCL_INLINE u64& sent() const { return inbound[9]; }
  static GOCCL_INLINE bool reached(u64 count, u64 want) { return static_cast<long long>(count - want) >= 0; }
};

}  // namespace goccl
