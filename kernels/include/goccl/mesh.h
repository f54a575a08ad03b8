// Flow-controlled messages between any two ranks, on one node or on two.
//
// Unlike a pipe, which a whole grid moves in step and waits on, a duct belongs to one block and is
// polled, and within a node it needs no proxy.
#pragma once

#include <goccl/fifo.h>

namespace goccl {

// One end of a one-way queue of messages. Each has a tag, and lies in a slot in the receiver's
// memory. Both ends count messages for ever. Mirrored by package channel.
//
// No method waits for the peer. One thread at a time may call them; the threads that fill or read
// a slot meet that thread before and after.
struct alignas(64) Duct {
  static constexpr u64 slots = 2;

  char* first;       // the slots that this end uses: for a sender on another node, a copy of its own
  const u64* heard;  // the other end's count
  u64* tell;         // where this end's count goes; null if it goes through the port
  const Port* port;  // to channel.Mesh.forward
  u32 slotBytes, headerBytes;
  u64 count;         // messages posted, or released
  u64 memo[2];       // for the kernel's own use

  // The payload of the next message to be posted, or released.
  GOCCL_INLINE char* data() const { return first + slot() + headerBytes; }

  // Acquire: orders the receiver's reads of the slot before this end's writes.
  GOCCL_INLINE bool hasRoom() const { return count - loadAcquire(heard) < slots; }

  // Sends the first bytes of data(). False if the communicator has failed.
  [[nodiscard]] GOCCL_INLINE bool post(u64 tag, u64 bytes) {
    storeRelaxed(header(), tag);
    if (tell) return advance(), true;
    return port->push({putOp | signalOp, u64(this), ++count, headerBytes + bytes});
  }

  // Acquire: orders the sender's writes of the slot before this end's reads.
  GOCCL_INLINE bool hasMessage() const { return loadAcquire(heard) != count; }
  GOCCL_INLINE u64 tag() const { return loadRelaxed(header()); }

  // Gives the message's slot back. False if the communicator has failed.
  [[nodiscard]] GOCCL_INLINE bool release() {
    if (tell) return advance(), true;
    return port->push({signalOp, u64(this), ++count, 0});
  }

 private:
  static constexpr u16 putOp = 1, signalOp = 2;

  GOCCL_INLINE u64 slot() const { return count % slots * slotBytes; }
  GOCCL_INLINE u64* header() const { return reinterpret_cast<u64*>(first + slot()); }

  GOCCL_INLINE void advance() {
    jitter();
    storeRelease(tell, ++count);  // orders the block's use of the slot before the peer's
    jitter();
  }
};

static_assert(sizeof(Duct) == 64 && sizeof(Port) == 32, "package channel lays them out at these distances");

// Some lanes to each connected peer, with a duct each way in each. Made by channel.Mesh.
struct Mesh {
  Duct* ducts;
  int rank, ranks;
  u32 lanes;
  u32 capacity;  // of a message, in bytes; a whole number of vectors

  // A peer's seat is its rank, unless the mesh was made for a limited number of peers.
  GOCCL_INLINE Duct& duct(int seat, bool sending, u32 lane) const { return ducts[(seat * lanes + lane) * 2 + sending]; }
};

}  // namespace goccl
