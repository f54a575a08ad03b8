// Pipes: streams of slots from one rank to another, on any node, with flow control.
//
// A pipe is a port channel. The writer fills a slot of its own memory, and the proxy puts it into
// the same slot of the reader's; the reader signals back as it frees slots. So the proxy never
// touches a caller's buffers, and a kernel may end while its last slots are on their way.
//
// The whole grid works on one slot, and the last block to finish with it tells the proxy. A pipe's
// position lives in device memory, so kernels of any shape may follow one another on it.
#pragma once

#include <goccl/call.h>
#include <goccl/port_channel.h>

namespace goccl {

// Made by channel.Group.Pipes.
struct Pipes {
  const PortChannel *to, *from;
  u32 tos, froms;
  u64 stride;  // from one slot to the next
};

// The token of the call that this kernel runs. It differs between ranks that disagree on the call.
GOCCL_INLINE u64 callToken(const CallHandle& handle) {
  const u64 number = loadRelaxed(&handle.control.at<Counters>(handle.place)->finished) >> detail::arrivalBits;
  return detail::tokenOf(handle, number);
}

namespace detail {

// Ends that move together, one slot at a time. Every thread of the grid opens them, once in a
// kernel, and makes the same calls.
class PipeEnds {
 public:
  // A writer can always be this many slots ahead of what the reader has released.
  static constexpr u32 window = 3;

  // The current slot: at(i) is that of the i-th pipe, aligned to 128 bytes.
  GOCCL_INLINE Window slots() const { return {memory_ + offset() + headerBytes, slotCount * stride_}; }

 protected:
  // Mirrored by package channel. A slot's header holds the writer's token.
  static constexpr u64 slotCount = 4, headerBytes = 128;
  static constexpr u64 slotsPerCredit = slotCount - window + 1;

  GOCCL_INLINE PipeEnds(const PortChannel* ends, u32 count, u64 stride, u64 token)
      : ends_(ends), memory_(ends->local.data), count_(count), stride_(stride), token_(token), position_(ends->slot[positionWord]) {}

  GOCCL_INLINE u64 offset() const { return position_ % slotCount * stride_; }
  GOCCL_INLINE u64* header(u32 i) const { return reinterpret_cast<u64*>(slots().at(i) - headerBytes); }

  template <class Wait>
  GOCCL_INLINE bool awaitEach(Wait wait) const {
    bool ok = true;
    GOCCL_NO_UNROLL
    for (u32 i = threadIdx.x; ok && i < count_; i += blockDim.x) ok = wait(i);
    return __syncthreads_and(ok);
  }

  // Moves on to the next slot. The last block to do so first calls finish(i) for each pipe.
  template <class Finish>
  GOCCL_INLINE void advance(Finish finish) {
    __syncthreads();
    if (gridDim.x == 1 || __syncthreads_or(threadIdx.x == 0 && arrivesLast())) {
      GOCCL_NO_UNROLL
      for (u32 i = threadIdx.x; i < count_; i += blockDim.x) {
        ends_[i].slot[positionWord] = position_ + 1;  // every block has read it by now
        finish(i);
      }
    }
    ++position_;
  }

  const PortChannel* ends_;
  char* memory_;
  u32 count_;
  u64 stride_, token_, position_;

 private:
  // In the channel's semaphore slot. Flow control keeps two laps off one arrival counter.
  static constexpr int positionWord = 10, arrivalWords = 11;

  GOCCL_INLINE bool arrivesLast() const {
    jitter();
    fence();  // orders this block's use of the slot before its arrival
    const u64 share = arrivalShare();
    if ((fetchAddRelaxed(ends_->slot + arrivalWords + position_ % slotCount, share) + share) % (1 << arrivalBits) != 0) return false;
    fence();  // orders the other blocks' arrivals before this one's triggers
    return true;
  }
};

}  // namespace detail

// The writing ends of one pipe or more. Pipes taken together must have carried equally many slots.
class PipeWriter : public detail::PipeEnds {
 public:
  GOCCL_INLINE PipeWriter(const Pipes& pipes, u64 token) : PipeWriter(pipes, token, 0, pipes.tos) {}
  GOCCL_INLINE PipeWriter(const Pipes& pipes, u64 token, u32 first, u32 count) : PipeEnds(pipes.to + first, count, pipes.stride, token) {}

  // Waits until the current slots may be written. False after a timeout or an abort.
  [[nodiscard]] GOCCL_INLINE bool reserve() const {
    return position_ < slotCount || awaitEach([&](u32 i) { return ends_[i].waitFor((position_ - slotCount) / slotsPerCredit + 1); });
  }

  // Sends the first bytes(i) of pipe i's slot, which may be none. They stay readable here until the
  // writer comes round to the slot again.
  template <class Bytes>
  GOCCL_INLINE void post(Bytes bytes) {
    advance([&](u32 i) {
      *header(i) = token_;
      ends_[i].putWithSignal(offset(), offset(), headerBytes + bytes(i));  // a failure ends the next wait
    });
  }
};

// The reading ends of one pipe or more.
class PipeReader : public detail::PipeEnds {
 public:
  GOCCL_INLINE PipeReader(const Pipes& pipes, u64 token) : PipeReader(pipes, token, 0, pipes.froms) {}
  GOCCL_INLINE PipeReader(const Pipes& pipes, u64 token, u32 first, u32 count) : PipeEnds(pipes.from + first, count, pipes.stride, token) {}

  // Waits until the current slots have arrived. False after a timeout or an abort. If a writer had
  // another token it stalls, until Go has compared the ranks' calls and failed the communicator.
  [[nodiscard]] GOCCL_INLINE bool await() const {
    return awaitEach([&](u32 i) {
      const PortChannel& end = ends_[i];
      return end.waitFor(position_ + 1) && end.watch->until(jobPeer(int(end.peer)), [&] { return loadRelaxed(header(i)) == token_; });
    });
  }

  // Gives the slots back.
  GOCCL_INLINE void release() {
    advance([&](u32 i) {
      if ((position_ + 1) % slotsPerCredit == 0) ends_[i].signal();
    });
  }
};

}  // namespace goccl
