// A block's tile has a share for each place on the node, and each share a piece for each node. The
// rank at a place reduces its share over the node, and sends the pieces to the ranks at that place
// on the other nodes. Each finishes one piece and sends it back, and the node's ranks then spread
// their shares. These three stages work on different rounds at once.
#include <goccl/goccl.h>

using namespace goccl;
using T = GOCCL_TYPE;
using Op = GOCCL_OP;
using Sums = Partials<T, Op>;

struct Plan {
  // If direct, these are the symmetric src and dst. Otherwise they are scratch: one round of terms,
  // and two of results.
  Window terms, results;
  char* kept;  // local: this node's own pieces, for as many rounds as can be in flight
  u32 node, nodes;
  u32 depth;
  u32 direct;
};

constexpr u32 maxDepth = 4;
static_assert(maxDepth / 2 < PipeWriter::window, "the stages would wait for each other");

class Hier {
 public:
  GOCCL_INLINE Hier(Call& call, const Split& split, const Plan& plan, T* dst, T* src)
      : call_(call), split_(split), plan_(plan), dst_(dst), src_(src), share_(plan.nodes * split.perShare) {}

  // A message goes out only after a barrier, so its token shows that the sender's whole node is in
  // the same call.
  GOCCL_INLINE bool run(const Pipes& sums, const Pipes& results, u64 token) {
    PipeWriter sumsOut(sums, token), resultsOut(results, token);
    PipeReader sumsIn(sums, token), resultsIn(results, token);
    const u32 finishLag = plan_.depth / 2, spreadLag = plan_.depth - 1, rounds = split_.rounds;
    if (plan_.direct && !call_.barrier()) return false;  // every rank's src is ready, and its dst may be written
    for (u32 step = 0; step < rounds + spreadLag; ++step) {
      const u32 finishing = step - finishLag, spreading = step - spreadLag;  // these wrap round to huge values until their stage begins
      if (!plan_.direct) {
        if (step < rounds) scatter(step);
        if (!call_.barrier()) return false;  // the terms have arrived, and older results have been read
      }
      if (step < rounds && !start(step, sumsOut)) return false;
      if (finishing < rounds && !finish(finishing, sumsIn, resultsOut)) return false;
      if (spreading < rounds && !spread(spreading, resultsIn)) return false;
      if (!plan_.direct) {
        if (!call_.barrier()) return false;  // the results have arrived, and the terms have been read
        if (spreading < rounds) gather(spreading);
      }
    }
    return !plan_.direct || call_.barrier();  // dst is complete, and no peer uses this rank's buffers
  }

 private:
  static GOCCL_INLINE T* vectorAt(void* base, u32 i) { return static_cast<T*>(base) + u64(i) * Lanes<T>::count; }

  GOCCL_INLINE bool alone() const { return call_.ranks() == 1; }
  GOCCL_INLINE Tiles tiles() const { return {split_, split_.vectors}; }
  GOCCL_INLINE Array<T> in(u32 round) const { return Array<T>{src_, split_.count}.from(tiles().tile(round).start); }
  GOCCL_INLINE Array<T> out(u32 round) const { return Array<T>{dst_, split_.count}.from(tiles().tile(round).start); }
  GOCCL_INLINE u32 mine() const { return call_.place() * share_; }

  // Pipes skip this rank's own node.
  GOCCL_INLINE u32 pipeOf(u32 node) const { return node - (node > plan_.node); }
  GOCCL_INLINE u32 nodeOf(u32 pipe) const { return pipe + (pipe >= plan_.node); }

  // A piece of this rank's share, within the tile.
  GOCCL_INLINE Span<u32> piece(u32 round, u32 node) const {
    return Span<u32>{0, u32(tiles().tile(round).size)}.piece(call_.place() * plan_.nodes + node, split_.perShare);
  }

  GOCCL_INLINE u32 gathered(u32 round, u32 node) const { return tiles().gathered(round, call_.place() * plan_.nodes + node); }
  GOCCL_INLINE char* kept(u32 round) const { return plan_.kept + Sums{}.bytes(round % maxDepth * gridDim.x * split_.perShare); }

  // The ranks' copies of this block's tile, in the buffers or in scratch.
  GOCCL_INLINE Window tileIn(Window window, u32 round, u32 copy) const {
    const u64 start = plan_.direct ? tiles().tile(round).start : (copy * gridDim.x + blockIdx.x) * split_.perRound;
    return {window.first + start * vectorBytes, window.stride};
  }

  GOCCL_INLINE void scatter(u32 round) const {
    const Array<T> from = in(round);
    const Window to = tileIn(plan_.terms, round, 0);
    otherShares(
        call_, tiles().tile(round).size, share_, [&](int p, u32 i) { return from.load(p * share_ + i); },
        [&](int p, u32 i, const Vector& v) { storeVector(to.at(p), mine() + i, v); });
  }

  // Reduces this rank's share over the node, and sends the other nodes their pieces.
  GOCCL_INLINE bool start(u32 round, PipeWriter& pipes) const {
    const Array<T> own = in(round);
    const int me = call_.place();
    // Either way at(p) is the tile of the rank at place p, as far as this rank's share goes.
    Window terms = tileIn(plan_.terms, round, 0);
    if (!plan_.direct) terms = {terms.at(me) - u64(mine()) * vectorBytes, u64(share_) * vectorBytes};
    const u32 slot = tiles().inSlot();
    if (!pipes.reserve()) return false;
    GOCCL_NO_UNROLL
    for (u32 node = 0; node < plan_.nodes; ++node) {
      const Span<u32> part = piece(round, node);
      const Sums to{node == plan_.node ? kept(round) : pipes.slots().at(pipeOf(node)), alone()};
      if (!alone()) {
        transfer<shareDepth>(
            part.size, thisBlock(),
            [&](u32 i) {
              const Vector v = own.load(part.start + i);
              return reduce<T, Op>(call_.ranks(), [&](int p) { return p == me ? v : loadVector(terms.at(p), part.start + i); });
            },
            [&](u32 i, const Sums::Sum& sum) { to.store(slot + i, sum); });
      } else if (node != plan_.node) {
        const Array<T> mine = own.from(part.start);
        const Workers workers = copyInBulk(mine.elements(part.size), mine.data, 1, [&](int) { return vectorAt(to.data, slot); });
        transfer<4>(
            part.size, workers, [&](u32 i) { return own.load(part.start + i); },
            [&](u32 i, const Vector& v) { storeVector(to.data, slot + i, v); });
      }
    }
    // A peer that has failed may already have overwritten its src. Sums of that must not leave the node.
    if (plan_.direct && !call_.barrier()) return false;
    pipes.post([&](u32 pipe) { return Sums{nullptr, alone()}.bytes(gathered(round, nodeOf(pipe))); });
    return true;
  }

  // Reduces this node's piece over the nodes, in their order, and sends it to all.
  GOCCL_INLINE bool finish(u32 round, PipeReader& from, PipeWriter& to) const {
    if (!from.await() || !to.reserve()) return false;
    const Array<T> own = in(round), result = out(round);
    const Window sums = from.slots(), copies = to.slots(), peers = tileIn(plan_.results, round, round % 2);
    const Span<u32> part = piece(round, plan_.node);
    const u32 slot = tiles().inSlot(), node = plan_.node, nodes = plan_.nodes;
    char* const ours = kept(round);
    const auto source = [&](u32 n) { return n == node ? own.from(part.start).data : vectorAt(sums.at(pipeOf(n)), slot); };
    const auto target = [&](int k) { return k == 0 ? result.from(part.start).data : vectorAt(copies.at(k - 1), slot); };
    transfer<2>(
        part.size, alone() ? reduceInBulk<T, Op>(own.from(part.start).elements(part.size), nodes, source, nodes, target) : thisBlock(),
        [&](u32 i) {
          const auto term = [&](u32 n) {
            if (n == node && alone()) return Sums::of(own.load(part.start + i));
            return Sums{n == node ? ours : sums.at(n - (n > node)), alone()}.load(slot + i);
          };
          return Sums::merge(nodes, term).result(nodes * call_.ranks());
        },
        [&](u32 i, const Vector& v) {
          for (u32 pipe = 0; pipe < nodes - 1; ++pipe) storeVector(copies.at(pipe), slot + i, v);
          deliver(result, peers, part.start + i, v);
        });
    to.post([&](u32) { return gathered(round, node) * vectorBytes; });
    from.release();
    return true;
  }

  // Hands the other nodes' pieces to this node's ranks.
  GOCCL_INLINE bool spread(u32 round, PipeReader& pipes) const {
    if (!pipes.await()) return false;
    const Array<T> result = out(round);
    const Window peers = tileIn(plan_.results, round, round % 2);
    const u32 slot = tiles().inSlot();
    GOCCL_NO_UNROLL
    for (u32 pipe = 0; pipe < plan_.nodes - 1; ++pipe) {
      const Span<u32> part = piece(round, nodeOf(pipe));
      char* const from = pipes.slots().at(pipe);
      const Array<T> mine = result.from(part.start);
      const auto target = [&](int k) { return k == 0 ? mine.data : vectorAt(peers.at(call_.after(k)), part.start); };
      transfer<4>(
          part.size, copyInBulk(mine.elements(part.size), vectorAt(from, slot), call_.ranks(), target),
          [&](u32 i) { return loadVector(from, slot + i); },
          [&](u32 i, const Vector& v) { deliver(result, peers, part.start + i, v); });
    }
    pipes.release();
    return true;
  }

  GOCCL_INLINE void deliver(const Array<T>& result, Window peers, u32 i, const Vector& v) const {
    for (int step = 1; step < call_.ranks(); ++step) storeVector(peers.at(call_.after(step)), i, v);
    result.store(i, v);
  }

  GOCCL_INLINE void gather(u32 round) const {
    const Array<T> to = out(round);
    const char* from = tileIn(plan_.results, round, round % 2).at(call_.place());
    otherShares(
        call_, tiles().tile(round).size, share_, [&](int p, u32 i) { return loadVector(from, p * share_ + i); },
        [&](int p, u32 i, const Vector& v) { to.store(p * share_ + i, v); });
  }

  Call& call_;
  const Split& split_;  // its shares are the pieces
  const Plan& plan_;
  T *dst_, *src_;
  u32 share_;  // vectors
};

extern "C" __global__ void __launch_bounds__(512, 1)
hier(const __grid_constant__ CallHandle handle, const __grid_constant__ Split split, Pipes sums, Pipes results,
     const __grid_constant__ Plan plan, T* dst, T* src) {
  Call::run(handle, 0, [&](Call& call) { return Hier(call, split, plan, dst, src).run(sums, results, callToken(handle)); });
}
