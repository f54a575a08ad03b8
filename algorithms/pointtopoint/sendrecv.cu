// Carries out a group of sends and receives. A transfer is cut into messages, which take the lanes
// of its peer in turn, starting with the first. A block serves any number of ducts and waits for
// none in particular, so no transfer holds up another that uses other ducts.
#include <goccl/goccl.h>
#include <goccl/mesh.h>

using namespace goccl;

// A queue holds the transfers with one peer in one direction. Queue i starts with entry i, and
// goes on to higher ones.
struct Entry {
  char* data;
  u64 bytes;
  u64 tag;   // an algorithms.Stamp, which both ends must have alike
  u16 next;  // in its queue; 0 after the last
  u16 peer;
  u16 way;       // twice the peer's seat, and one more for a send
  u16 replaces;  // for a receive in place, one more than the entry of its send
};

template <int Size>
struct Entries {
  Entry entry[Size];
};

struct State {
  u64 started, finished;  // arrival counters, whose high parts count launches
  u64 mismatches;
};

// Copies entries to the table, for a group that has too many for exchange's parameters.
extern "C" __global__ void list(Entry* table, u64 count, const __grid_constant__ Entries<120> part) {
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) table[i] = part.entry[i];
}

// One lane of one queue. The duct remembers its entry and the offset of its next message.
class Job {
 public:
  GOCCL_INLINE Job(const Mesh& mesh, const Entry* entries, u32 queue, u32 lane, u32 lanes)
      : mesh_(mesh), entries_(entries), queue_(queue), lane_(lane), lanes_(lanes), duct_(ductOf(queue, lane)) {}

  GOCCL_INLINE int peer() const { return entries_[queue_].peer; }
  GOCCL_INLINE bool done() const { return duct_.memo[0] == none; }
  GOCCL_INLINE bool ready() const { return sending() ? duct_.hasRoom() : duct_.hasMessage() && vacated(); }

  // Whom a job that is not ready waits for. A receive in place waits for its send's peer too.
  GOCCL_INLINE int awaited() const { return vacated() ? peer() : entries_[entry().replaces - 1].peer; }

  GOCCL_INLINE void start() { seek(queue_); }

  // Fails the communicator if the message that is ready belongs to another transfer.
  GOCCL_INLINE bool check(State* state, Watch* watch) const {
    if (sending() || duct_.tag() == entry().tag) return true;
    if (fetchAddRelaxed(&state->mismatches, 1) == 0) {
      storeRelaxed(&watch->label[1], duct_.tag());
      storeRelaxed(&watch->label[2], entry().tag);
      watch->fail(Failure::transfer, jobPeer(peer()));
    }
    return false;
  }

  struct Copy {
    char *to, *from;
    u64 bytes;
  };

  GOCCL_INLINE Copy message() const {
    char* const own = entry().data + offset();
    const u64 bytes = size();
    return sending() ? Copy{duct_.data(), own, bytes} : Copy{own, duct_.data(), bytes};
  }

  // Posts or releases a message that has been copied, and moves to the next. False if the communicator has failed.
  GOCCL_INLINE bool finish(u64 bytes) {
    if (!(sending() ? duct_.post(entry().tag, bytes) : duct_.release())) return false;
    duct_.memo[1] += u64(mesh_.lanes) * duct_.capacity();
    if (offset() >= entry().bytes) seek(following(duct_.memo[0]));
    return true;
  }

 private:
  static constexpr u32 none = ~0u;

  GOCCL_INLINE bool sending() const { return entries_[queue_].way % 2; }
  GOCCL_INLINE Duct& ductOf(u32 i, u32 lane) const { return mesh_.duct(entries_[i].way / 2, entries_[i].way % 2, lane); }
  GOCCL_INLINE const Entry& entry() const { return entries_[duct_.memo[0]]; }
  GOCCL_INLINE u64 offset() const { return duct_.memo[1]; }
  GOCCL_INLINE u64 size() const { return lesser<u64>(duct_.capacity(), entry().bytes - offset()); }
  GOCCL_INLINE u32 following(u32 i) const { return entries_[i].next ? entries_[i].next : none; }

  // For a receive in place, whether the memory that the next message overwrites has been sent. If
  // the send's messages have the same size, only this lane need have got that far, and otherwise all
  // must. Go has given those lanes' jobs to this block.
  GOCCL_INLINE bool vacated() const {
    if (entry().replaces == 0) return true;
    const u32 send = entry().replaces - 1;
    const auto beyond = [&](u32 lane, u64 end) {
      const u64* const memo = ductOf(send, lane).memo;
      return memo[0] > send || (memo[0] == send && memo[1] >= end);
    };
    if (ductOf(send, lane_).capacity() == duct_.capacity()) return beyond(lane_, offset() + 1);
    GOCCL_NO_UNROLL
    for (u32 lane = 0; lane < lanes_; ++lane) {
      if (!beyond(lane, offset() + size())) return false;
    }
    return true;
  }

  // Finds the first entry from i on that has a message for this lane. The first lane has one even
  // for an empty transfer.
  GOCCL_INLINE void seek(u32 i) {
    const u64 first = u64(lane_) * duct_.capacity();
    while (i != none && lane_ != 0 && entries_[i].bytes <= first) i = following(i);
    duct_.memo[0] = i;
    duct_.memo[1] = first;
  }

  const Mesh& mesh_;
  const Entry* entries_;
  u32 queue_, lane_, lanes_;  // lanes_ counts those that this launch uses
  Duct& duct_;
};

// Serves jobs blockIdx.x, blockIdx.x + gridDim.x and so on. Its first thread picks the messages.
GOCCL_INLINE void serve(const Mesh& mesh, Watch* watch, State* state, const Entry* entries, u32 lanes, u32 jobs) {
  __shared__ Job::Copy message;
  constexpr u32 jobsPerSpin = 16;  // a wait looks for an abort only after many spins
  const u32 mine = (jobs - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const bool leader = threadIdx.x == 0;
  const auto job = [&](u32 j) { return Job(mesh, entries, j / lanes, j % lanes, lanes); };
  const auto after = [&](u32 j) { return j + gridDim.x < jobs ? j + gridDim.x : blockIdx.x; };
  for (u32 j = blockIdx.x + threadIdx.x * gridDim.x; j < jobs; j += blockDim.x * gridDim.x) job(j).start();
  __syncthreads();

  for (u32 current = blockIdx.x, ok = true;;) {
    bool found = false;
    if (leader && ok) {
      u32 settled = 0;  // jobs in a row that were done
      int missing = thisRank;
      ok = watch->untilAll([&] {  // round robin, starting after the job that ran last
        for (u32 n = lesser(mine, jobsPerSpin); n > 0; --n) {
          const Job next = job(current = after(current));
          if (next.done()) {
            if (++settled == mine) return nobody;
          } else {
            if ((found = next.ready())) return nobody;
            settled = 0, missing = jobPeer(next.awaited());
          }
        }
        return missing;
      });
      if ((found = found && job(current).check(state, watch))) message = job(current).message();
    }
    if (!__syncthreads_or(found)) return;
    const Job::Copy m = message;
    if (m.bytes != 0) copy(m.to, m.from, m.bytes, thisBlock());
    __syncthreads();
    if (leader) ok = job(current).finish(m.bytes);
  }
}

// The entries are in table or, if that is null, in few.
extern "C" __global__ void __launch_bounds__(512, 1)
exchange(const __grid_constant__ Mesh mesh, Watch* watch, State* state, const Entry* table, u32 lanes, u32 jobs,
         const __grid_constant__ Entries<16> few) {
  u64* const labelToken = &watch->label[labelWords - 1];
  bool refused = false;
  if (threadIdx.x == 0) {
    const u64 launch = fetchAddRelaxed(&state->started, detail::arrivalShare()) >> detail::arrivalBits;
    refused = loadRelaxed(&watch->failed) || loadRelaxed(&state->finished) >> detail::arrivalBits != launch;
    if (refused) watch->fail(Failure::overlap);  // unless there was a failure before
    addRelaxed(labelToken, 1);                   // spoils the label, so that Go does not blame a stall on the latest collective
#ifdef GOCCL_TRACING
    if (blockIdx.x == 0) watch->trace->record(detail::Trace::exchange, nanoseconds(), launch);
#endif
  }
  if (!__syncthreads_or(refused)) serve(mesh, watch, state, table ? table : few.entry, lanes, jobs);
  if (threadIdx.x == 0) {
    addRelaxed(labelToken, ~u64(0));
    detail::depart(&state->finished, watch);
  }
}
