// A peer's memory, on any node, that the proxy writes to for a kernel.
#pragma once

#include <goccl/fifo.h>
#include <goccl/memory_channel.h>

namespace goccl {

// Made by channel.Group.PortChannels. Any number of threads may put, signal and flush at once, each
// by itself; threads that wrote the data meet the one that puts it first. Offsets are in bytes.
//
// The result is false after a timeout or an abort, and for a put out of range, which sends nothing
// and fails the communicator.
struct PortChannel : Waiter {
  Port port;
  Region local;    // where puts come from
  Region inbox;    // where the peer's puts land: the scratch if this end has any, else local
  u64 remoteSize;  // of the peer's inbox

  // Starts a copy to the peer. The source must stay as it is until a later flush has returned, or
  // the peer has shown that it has the data.
  GOCCL_INLINE bool put(u64 remoteOffset, u64 localOffset, u64 bytes) const {
    return fits(remoteOffset, localOffset, bytes) && port.push({putOp, remoteOffset, localOffset, bytes});
  }

  // The peer's matching wait returns only after this channel's earlier puts have landed.
  GOCCL_INLINE bool signal() const { return port.push({signalOp, 0, 0, 0}); }

  GOCCL_INLINE bool putWithSignal(u64 remoteOffset, u64 localOffset, u64 bytes) const {
    return fits(remoteOffset, localOffset, bytes) && port.push({putOp | signalOp, remoteOffset, localOffset, bytes});
  }

  // Waits until the sources of earlier puts may be reused. The data may not have arrived by then.
  [[nodiscard]] GOCCL_INLINE bool flush() const { return port.pushAndFlush({0, 0, 0, 0}); }

  [[nodiscard]] GOCCL_INLINE bool putWithSignalAndFlush(u64 remoteOffset, u64 localOffset, u64 bytes) const {
    return fits(remoteOffset, localOffset, bytes) && port.pushAndFlush({putOp | signalOp, remoteOffset, localOffset, bytes});
  }

 private:
  static constexpr u16 putOp = 1, signalOp = 2;  // mirrored by package channel

  GOCCL_INLINE bool fits(u64 remoteOffset, u64 localOffset, u64 bytes) const {
    return check(Region{nullptr, remoteSize}.holds(remoteOffset, bytes) && local.holds(localOffset, bytes));
  }
};

}  // namespace goccl
