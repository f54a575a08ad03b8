// Vectors sent as flagged packets into the peers' scratch, with the flags looked after.
#pragma once

#include <goccl/call.h>
#include <goccl/packet.h>
#include <goccl/reduce.h>

namespace goccl {

// Made by channel.Group.Mailbox.
struct MailboxHandle {
  Window scratch;
  u64 slots;  // vectors that one round can hold
};

// Rounds alternate between two halves of the scratch, and each has a new flag. A slot may be sent
// to once a round, must then be received, and belongs to the same block in all rounds of a call.
class Mailbox {
 public:
  // Runs body(call, mailbox, round) for each round, inside a Call. The body returns false if a
  // wait failed. Every thread of the grid calls it, and rounds is at least 1.
  template <class Body>
  static GOCCL_INLINE void run(const CallHandle& handle, const MailboxHandle& box, u32 rounds, Body body) {
    Call::run(handle, rounds, [&](Call& call) {
      call.greet();
      if (call.wrapped() && !wipe(call, box)) return false;
      for (u32 round = 0;;) {
        const bool ok = body(call, Mailbox(call, box, call.epoch() + round), round);
        if (++round == rounds) return ok;
        // Keeps the round after next, even in another call, off packets that are still unread.
        if (!call.barrier(ok)) return false;
      }
    });
  }

  GOCCL_INLINE void send(int place, u32 slot, const Vector& v) const {
    const auto halves = bitCast<Halves>(v);
    jitter();
    carrier(place, slot, 0)->write(halves.half[0], flag_);
    carrier(place, slot, 1)->write(halves.half[1], flag_);
  }

  // Reports whether the slot has arrived. If it has, v is its vector.
  GOCCL_INLINE bool poll(u32 slot, Vector& v) const {
    Halves halves;
    const bool low = carrier(call_.place(), slot, 0)->poll(halves.half[0], flag_);
    const bool high = carrier(call_.place(), slot, 1)->poll(halves.half[1], flag_);
    v = bitCast<Vector>(halves);
    return low & high;
  }

  // Waits for what the rank at a place sent. False after a timeout or an abort.
  [[nodiscard]] GOCCL_INLINE bool receive(int place, u32 slot, Vector& v) const {
    return call_.watch()->until(nodePeer(place), [&] { return poll(slot, v); });
  }

  // Combines, in order of place, this rank's vector and those in slot + place * stride.
  template <class T, class Op>
  [[nodiscard]] GOCCL_INLINE bool reduce(u32 slot, u32 stride, const Vector& own, Accumulator<T, Op>& sum) const {
    constexpr int batch = onHost ? 1 : 8;  // polled together: one trip to memory serves them all
    for (int first = 0; first < call_.ranks(); first += batch) {
      Vector v[batch];
      const bool ok = call_.watch()->untilAll([&] {
        int missing = nobody;
        GOCCL_UNROLL
        for (int j = 0; j < batch; ++j) {
          const int p = first + j;
          if (p < call_.ranks() && !poll(slot + p * stride, v[j]) && p != call_.place()) missing = nodePeer(p);
        }
        return missing;
      });
      if (!ok) return false;
      GOCCL_UNROLL
      for (int j = 0; j < batch; ++j) {
        const int p = first + j;
        if (p == call_.place()) v[j] = own;
        if (p < call_.ranks()) sum.take(p, v[j]);
      }
    }
    return true;
  }

 private:
#ifdef GOCCL_HOST
  // A cache line that carries half a vector.
  struct alignas(64) Carrier {
    struct Payload {
      u64 word[4];
    } payload;
    u64 stamp;

    GOCCL_INLINE void write(const Payload& data, u32 flag) {
      payload = data;
      storeRelease(&stamp, flag);  // orders the payload before its flag
    }

    GOCCL_INLINE bool poll(Payload& data, u32 flag) const {
      const bool arrived = loadAcquire(&stamp) == flag;  // orders the flag before the payload
      data = payload;
      return arrived;
    }
  };
  static constexpr u32 run_ = 1;
#else
  using Carrier = Packet16;
  static constexpr u32 run_ = 32;  // a warp's first halves lie together, then its second halves
#endif

  struct Halves {
    Carrier::Payload half[2];
  };

  GOCCL_INLINE Mailbox(const Call& call, const MailboxHandle& box, u32 flag)
      : call_(call), half_{box.scratch.first + flag % 2 * box.slots * sizeof(Carrier[2]), box.scratch.stride}, flag_(flag) {}

  GOCCL_INLINE Carrier* carrier(int place, u32 slot, u32 half) const {
    return half_.at<Carrier>(place) + (2 * slot - slot % run_) + half * run_;
  }

  // Flags are about to repeat, so old packets must go before any rank sends new ones.
  static GOCCL_INLINE bool wipe(Call& call, const MailboxHandle& box) {
    const Workers all = thisGrid();
    for (u64 i = all.id; i < 4 * box.slots; i += all.count) storeVector(box.scratch.at(call.place()), i, Vector{});
    return call.barrier(call.grid().sync());
  }

  const Call& call_;
  Window half_;
  u32 flag_;
};

}  // namespace goccl
