// Combine: each token is the sum of the rows on its route, in order of rank.
#include "lane.h"
#include "requests.h"
#include "stage.h"

using Row = Floats<T>;

// Sums some columns of a run of tokens, with a warp for each piece of each. at(link) returns a row's first such column.
// If Noted, Needs has checked the order of their links.
template <bool Whole, bool Noted, class At>
GOCCL_INLINE bool gather(const Combine& c, Watch* watch, Span<u32> tokens, Span<u32> columns, Workers workers, At at) {
  constexpr int depth = Whole ? 4 : 1, together = Whole ? 2 : 1;  // vectors of a row, and rows, whose loads are in flight
  const u32 vectors = ceilDiv(columns.size, Lanes<T>::count), pieces = ceilDiv(vectors, depth * warpLanes);
  GOCCL_NO_UNROLL
  for (Pieces mine(pieces, workers); mine.token < tokens.size; mine.advance()) {
    const u32 token = tokens.start + mine.token, first = mine.piece * depth * warpLanes + workers.id % warpLanes;
    const auto each = [&](auto f) {
      times<depth>([&](int j) {
        if (first + j * warpLanes < vectors) f(j, first + j * warpLanes);
      });
    };
    u32 links[together];
    const auto loadLinks = [&](u32 k) { times<together>([&](int n) { links[n] = c.link(token, k + n); }); };
    loadLinks(0);
    Row sums[depth];
    times<depth>([&](int j) { sums[j] = Row::all(links[0] == noLink ? 0.0f : -0.0f); });  // -0 changes no term
    GOCCL_NO_UNROLL
    for (u32 k = 0; links[0] != noLink;) {
      bool ok = true, used[together];
      times<together>([&](int n) { used[n] = links[n] != noLink, ok &= !used[n] || c.valid(links[n]); });
      if (GOCCL_RARELY(!ok)) return refuse(watch, BadData::route, token);
      Vector v[together][depth];
      times<together>([&](int n) {
        const Streamed<T, Whole> row(Array<T, Whole>{at(used[n] ? links[n] : links[0]), columns.size});
        each([&](int j, u32 i) {
          if (used[n]) v[n][j] = row.load(i);
        });
      });
      loadLinks(k += together);
      times<together>([&](int n) {
        if (used[n]) each([&](int j, u32) { sums[j].add(Row::of(v[n][j])); });
      });
    }
    const Streamed<T, Whole> out(Array<T, Whole>{c.dst + u64(token) * c.hidden + columns.start, columns.size});
    each([&](int j, u32 i) { out.store(i, sums[j].rounded()); });
    if (GOCCL_RARELY(!Noted && mine.piece == 0 && !c.ordered(token, workers.id % warpLanes))) return refuse(watch, BadData::route, token);
  }
  return true;
}

// On one node, straight from symmetric results.
template <bool Whole>
__global__ void __launch_bounds__(512, 1) direct(const __grid_constant__ CallHandle handle, const __grid_constant__ Combine c, Window results) {
  Call::runTogether(handle, [&](Call& call) {  // every rank's results are ready
    const auto at = [&](u32 link) { return results.at<T>(rankOf(link)) + u64(rowOf(link)) * c.hidden; };
    // Neighbouring pieces go to different blocks, so that a few tokens use many SMs.
    const Workers all{(threadIdx.x / warpLanes * gridDim.x + blockIdx.x) * warpLanes + threadIdx.x % warpLanes, thisGrid().count};
    return call.barrier(gather<Whole, false>(c, call.watch(), {0, c.count}, {0, c.hidden}, all, at));  // no peer reads this rank's any more
  });
}

// On one node, from any results. A slot has room for each peer's answer. In a step a block asks for one round,
// answers the peers for the round before, and sums the one before that. It sums inside the barrier, which hides
// that ranks' loads differ. A peer may by then be answering in its next step, so three slots are in use.
//
// Requests lie apart from the stage, so that the barrier after the first ones also shows that every rank has
// finished with the stage. They are all read before the call's last barrier.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
staged(const __grid_constant__ CallHandle handle, const __grid_constant__ Combine c, const __grid_constant__ Stage<3> stage, Window requests) {
  // For the rounds under way, where each rank's row 0 would lie. With this table, no branch comes between the rows' loads.
  __shared__ u64 origins[3][mostNodeRanks];
  __shared__ Needs<mostNodeRanks> needs;
  needs.clear(c);
  __syncthreads();
  Call::run(handle, 0, [&](Call& call) {
    const u32 me = call.place(), peers = call.ranks() - 1, rowBytes = c.hidden * sizeof(T);
    const auto answer = [&](u32 round, u32 asker, u32 giver) {
      return stage.slot(round).at(asker) + (giver - (giver > asker)) * stage.perRound * rowBytes;
    };
    const auto askedOf = [&](u32 round, u32 giver) { return requests.at<Request>(giver) + (blockIdx.x * 2 + round % 2) * call.ranks(); };
    const auto ask = [&](u32 round, Fault& fault) {
      inBlock(call.ranks(), [&](u32 p) {
        if (p == me) return void(origins[round % 3][p] = u64(c.results));
        const Request r = needs.request(c, stage.tokens(c.count, round), p, stage.perRound, fault);
        origins[round % 3][p] = u64(answer(round, me, p)) - u64(r.first) * rowBytes, askedOf(round, p)[me] = r;
      });
    };
    const auto answerAll = [&](u32 round) {
      constexpr u32 each = pieceBytes<8>;
      const u32 pieces = ceilDiv(stage.perRound * rowBytes, each);
      GOCCL_NO_UNROLL
      for (u32 i = threadIdx.x / warpLanes; i < pieces * peers; i += blockDim.x / warpLanes) {
        const u32 p = call.after(1 + i % greater(peers, 1));
        const Request r = askedOf(round, me)[p];
        const Span<u32> bytes = Span<u32>{0, r.rows * rowBytes}.piece(i / greater(peers, 1), each);
        const char* const rows = reinterpret_cast<const char*>(c.results) + u64(r.first) * rowBytes;
        copyRows<8, Streams::from>(answer(round, p, me) + bytes.start, rows + bytes.start, bytes.size, thisWarp());
      }
    };

    // Keep step 0 out of the loop. Under "if (step == 1)", CUDA 13.0's ptxas takes (step - 1) % 2 for 1.
    Fault first;
    needs.note(c, stage.tokens(c.count, 0), first);
    __syncthreads();
    ask(0, first);
    if (!call.barrier()) return false;  // orders the first requests, and the peers' earlier calls, before step 1
    bool ok = first.report(call.watch());
    u32 most = c.count;
    for (u32 i = 1; i <= peers; ++i) most = greater(most, askedOf(0, me)[call.after(i)].tokens);
    const u32 rounds = greater(stage.rounds(most), 1);

    GOCCL_NO_UNROLL
    for (u32 step = 1;; ++step) {
      if (step <= rounds) {
        Fault fault;
        needs.note(c, stage.tokens(c.count, step), fault);
        answerAll(step - 1);
        __syncthreads();
        if (step < rounds) ask(step, fault);
        if (!__syncthreads_and(ok && fault.report(call.watch()))) return false;
        call.arrive();  // orders the requests and answers, and the last step's sums, before the peers' next step
      }
      if (const u32 round = step - 2; step >= 2) {
        const auto at = [&](u32 link) { return reinterpret_cast<T*>(origins[round % 3][rankOf(link)] + u64(rowOf(link)) * rowBytes); };
        ok = gather<Whole, true>(c, call.watch(), stage.tokens(c.count, round), {0, c.hidden}, thisBlock(), at);
      }
      if (step > rounds) return bool(__syncthreads_and(ok));
      if (!call.await()) return false;  // also orders gather's reads of origins before the next step's writes
    }
  });
}

// For several nodes, and for rows too long for the stage. An answer repeats the request, and has the rows from the next vector on.
// A row that is too long for a message travels alone, a slice of so many columns in each round.
template <bool Whole>
__global__ void __launch_bounds__(512, 1)
fetched(const __grid_constant__ CallHandle handle, const __grid_constant__ Combine c, const __grid_constant__ Mesh mesh, u32 perMessage, u32 sliceColumns) {
  __shared__ Request heard[mostRanks];
  __shared__ char* messages[mostRanks];
  __shared__ Needs<mostRanks> needs;
  needs.clear(c);
  __syncthreads();
  const Lane lane{mesh, handle};
  const u32 slices = ceilDiv(c.hidden, sliceColumns);
  const auto tokensOf = [&](u32 round) { return blockTokens(c.count).piece(round / slices, perMessage); };
  const auto columnsOf = [&](u32 round) { return Span<u32>{0, c.hidden}.piece(round % slices, sliceColumns); };
  const auto eachPeer = [&](auto f) {
    inBlock(c.ranks, [&](u32 p) {
      if (int(p) != mesh.rank) f(p);
    });
  };
  const auto listen = [&] {  // once for the block, since messages may be in host memory
    eachPeer([&](u32 p) { heard[p] = *reinterpret_cast<const Request*>(messages[p] = lane.from(p)); });
    __syncthreads();
  };
  u32 rounds = 1;

  const auto ask = [&](u32 round) {
    Fault fault;
    needs.note(c, tokensOf(round), fault);
    __syncthreads();
    eachPeer([&](u32 p) { *reinterpret_cast<Request*>(lane.to(p)) = needs.request(c, tokensOf(round), p, perMessage, fault); });
    if (!lane.post([](int) { return sizeof(Request); }) || (round == 0 && !lane.awaitMessages())) return false;
    if (!__syncthreads_and(fault.report(handle.watch))) return false;
    if (round > 0) return true;
    listen();
    u32 most = c.count;
    lane.inTurn([&](int p) { most = greater(most, heard[p].tokens); });
    rounds = greater(ceilDiv(ceilDiv(most, gridDim.x), perMessage) * slices, 1);
    return true;
  };
  const auto answer = [&](u32 round) {
    const Span<u32> columns = columnsOf(round);
    const auto bytes = [&](int p) { return heard[p].rows * columns.size * sizeof(T); };
    Teams teams(c.ranks - 1);
    listen();
    lane.inTurn([&](int p) {
      teams.next([&](Workers team) {
        if (team.id == 0) *reinterpret_cast<Request*>(lane.to(p)) = heard[p];
        copyRows(lane.to(p) + vectorBytes, c.results + u64(heard[p].first) * c.hidden + columns.start, bytes(p), team);
      });
    });
    return lane.post([&](int p) { return vectorBytes + bytes(p); });
  };
  const auto take = [&](u32 round) {
    const Span<u32> columns = columnsOf(round);
    listen();
    return bool(__syncthreads_and(gather<Whole, true>(c, handle.watch, tokensOf(round), columns, thisBlock(), [&](u32 link) {
      const int p = rankOf(link);
      if (p == mesh.rank) return c.results + u64(rowOf(link)) * c.hidden + columns.start;
      return reinterpret_cast<T*>(messages[p] + vectorBytes) + (rowOf(link) - heard[p].first) * columns.size;
    })));
  };
  Call::run(handle, 0, [&](Call&) { return lane.converse(rounds, ask, answer, take); });
}
