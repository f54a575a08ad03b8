// Drives several ranks from one thread, in groups. Usage: groups RANKS [SECONDS]
#include "machine.h"

enum { MAX_RANKS = 8, MAX_COUNT = 300007, UNTOUCHED = -7 };

static struct rank {
  ncclComm_t comm;
  cudaStream_t stream, other_stream;
  float *src, *dst;
} ranks[MAX_RANKS];

static int size, round_number;
static size_t count;
static float staged[MAX_RANKS * MAX_COUNT + 1];

#define EACH(r) for (int r = 0; r < size; r++)
#define ON(r) ranks[r].comm, ranks[r].stream
#define NEXT(r) ((r + 1) % size)
#define PREVIOUS(r) ((r + size - 1) % size)

// Runs the statements for each rank r, in one group.
#define GROUP(...)          \
  do {                      \
    OK(ncclGroupStart());   \
    EACH(r) { __VA_ARGS__; } \
    OK(ncclGroupEnd());     \
  } while (0)

// Small whole numbers, so that sums and products are exact in any order.
static float input(int rank, size_t i) { return (float)((i * (2 * rank + 1) + 3 * rank + round_number) % 11) - 4; }

static float reduced(ncclRedOp_t op, size_t i, int first, int step) {
  float all = input(first, i);
  for (int r = first + step; r < size; r += step) {
    float x = input(r, i);
    all = op == ncclProd ? all * x : op == ncclMax ? (x > all ? x : all) : op == ncclMin ? (x < all ? x : all) : all + x;
  }
  return all;
}

static float sum(size_t i) { return reduced(ncclSum, i, 0, 1); }

static size_t whole(void) { return size * count + 1; }

static void fill(void) {
  round_number++;
  EACH(r) {
    use_device(r);
    for (size_t i = 0; i < whole(); i++) staged[i] = input(r, i);
    upload(ranks[r].src, staged, whole() * sizeof(float), ranks[r].stream);
    for (size_t i = 0; i < whole(); i++) staged[i] = UNTOUCHED;
    upload(ranks[r].dst, staged, whole() * sizeof(float), ranks[r].stream);
  }
}

static void finish(void) {
  EACH(r) use_device(r), wait_for(ranks[r].stream);
}

// Compares all of each rank's dst or src with an expression of the rank r and the index i.
#define CHECK(what, buffer, want)                                                                           \
  do {                                                                                                      \
    finish();                                                                                               \
    EACH(r) {                                                                                               \
      use_device(r);                                                                                        \
      download(staged, ranks[r].buffer, whole() * sizeof(float), ranks[r].stream);                          \
      for (size_t i = 0; i < whole() && !on_stand_in(); i++) {                                              \
        float wanted = (want);                                                                              \
        if (!EXPECT(staged[i] == wanted, "%s of %zu: rank %d has %g at %zu, not %g", what, count, r, staged[i], i, wanted)) break; \
      }                                                                                                     \
    }                                                                                                       \
    fill();                                                                                                 \
  } while (0)

#define SRC ranks[r].src
#define DST ranks[r].dst
#define UP_TO(end, value) (i < (end) ? (value) : UNTOUCHED)

static void collectives(void) {
  const int root = size - 1;
  const size_t all = size * count;
  fill();
  GROUP(OK(ncclAllReduce(SRC, DST, count, ncclFloat, ncclSum, ON(r))));
  CHECK("all-reduce", dst, UP_TO(count, sum(i)));
  GROUP(OK(ncclAllReduce(SRC, SRC, count, ncclFloat, ncclSum, ON(r))));
  CHECK("all-reduce in place", src, i < count ? sum(i) : input(r, i));
  GROUP(OK(ncclReduceScatter(SRC, DST, count, ncclFloat, ncclSum, ON(r))));
  CHECK("reduce-scatter", dst, UP_TO(count, sum(r * count + i)));
  GROUP(OK(ncclReduce(SRC, r == root ? DST : NULL, count, ncclFloat, ncclSum, root, ON(r))));
  CHECK("reduce", dst, UP_TO(r == root ? count : 0, sum(i)));
  GROUP(OK(ncclReduce(SRC, SRC, count, ncclFloat, ncclSum, root, ON(r))));
  CHECK("reduce in place", src, r == root && i < count ? sum(i) : input(r, i));
  GROUP(OK(ncclAllGather(SRC, DST, count, ncclFloat, ON(r))));
  CHECK("all-gather", dst, UP_TO(all, input(i / count, i % count)));
  GROUP(OK(ncclAllGather(SRC + r * count, SRC, count * sizeof(float), ncclFloat8e4m3, ON(r))));
  CHECK("all-gather in place", src, input(i < all ? i / count : r, i));
  GROUP(OK(ncclBroadcast(r == root ? SRC : NULL, DST, count, ncclFloat, root, ON(r))));
  CHECK("broadcast", dst, UP_TO(count, input(root, i)));
  GROUP(OK(ncclBcast(SRC, count, ncclFloat, root, ON(r))));
  CHECK("bcast", src, input(i < count ? root : r, i));
  GROUP(OK(ncclAlltoAll(SRC, DST, count, ncclFloat, ON(r))));
  CHECK("all-to-all", dst, UP_TO(all, input(i / count, r * count + i % count)));
  GROUP(OK(ncclGather(SRC, r == root ? DST : NULL, count, ncclFloat, root, ON(r))));
  CHECK("gather", dst, UP_TO(r == root ? all : 0, input(i / count, i % count)));
  GROUP(OK(ncclScatter(r == root ? SRC : NULL, DST, count, ncclFloat, root, ON(r))));
  CHECK("scatter", dst, UP_TO(count, input(root, r * count + i)));
  GROUP(OK(ncclScatter(SRC, SRC + r * count, count, ncclFloat, root, ON(r))));
  CHECK("scatter in place", src, input(i < all && i / count == (size_t)r ? root : r, i));
  GROUP(EACH(peer) {
    OK(ncclSend(SRC + peer * count, count, ncclFloat, peer, ON(r)));
    OK(ncclRecv(DST + peer * count, count, ncclFloat, peer, ON(r)));
  });
  CHECK("sends to all", dst, UP_TO(all, input(i / count, r * count + i % count)));
  GROUP(EACH(peer) {
    OK(ncclSend(SRC + peer * count, count, ncclFloat, peer, ON(r)));
    OK(ncclRecv(SRC + peer * count, count, ncclFloat, peer, ON(r)));
  });
  CHECK("sends to all in place", src, i < all ? input(i / count, r * count + i % count) : input(r, i));
  GROUP({  // as nccl-tests' sendrecv does
    OK(ncclSend(SRC, all, ncclFloat, NEXT(r), ON(r)));
    OK(ncclRecv(SRC, all, ncclFloat, PREVIOUS(r), ON(r)));
  });
  CHECK("a ring in place", src, input(i < all ? PREVIOUS(r) : r, i));
}

static void ops(void) {
  const ncclRedOp_t each[] = {ncclProd, ncclMax, ncclMin};
  for (int k = 0; k < 3; k++) {
    GROUP(OK(ncclAllReduce(SRC, DST, count, ncclFloat, each[k], ON(r))));
    CHECK("another op", dst, UP_TO(count, reduced(each[k], i, 0, 1)));
  }
  GROUP(OK(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, ON(r))));
}

// Odd ranks put the collective first, each receive has its own stream, and the groups nest.
static void mixed_group(void) {
  GROUP({
    if (r % 2) OK(ncclAllReduce(SRC, DST, count, ncclFloat, ncclSum, ON(r)));
    OK(ncclGroupStart());
    OK(ncclRecv(DST + count, count, ncclFloat, PREVIOUS(r), ranks[r].comm, ranks[r].other_stream));
    OK(ncclSend(SRC, count, ncclFloat, NEXT(r), ON(r)));
    OK(ncclGroupEnd());
    if (r % 2 == 0) OK(ncclAllReduce(SRC, DST, count, ncclFloat, ncclSum, ON(r)));
  });
  CHECK("a mixed group", dst, i < count ? sum(i) : UP_TO(2 * count, input(PREVIOUS(r), i - count)));
}

// Each element is a transfer of its own. Odd ranks list all their receives first.
static void many_transfers(void) {
  fill();
  GROUP(for (size_t k = 0; k < 2 * count; k++) {
    if ((k < count) == r % 2) OK(ncclRecv(DST + k % count, 1, ncclFloat, PREVIOUS(r), ON(r)));
    else OK(ncclSend(SRC + k % count, 1, ncclFloat, NEXT(r), ON(r)));
  });
  CHECK("many transfers", dst, UP_TO(count, input(PREVIOUS(r), i)));
}

// One scratch element serves four transfers. Then a receive begins at the last element of a send,
// so the last that it gets may be anything.
static void overlapping_transfers(void) {
  const size_t last = count - 1;
  GROUP({
    OK(ncclSend(DST, 1, ncclFloat, NEXT(r), ON(r)));
    OK(ncclRecv(DST, 1, ncclFloat, PREVIOUS(r), ON(r)));
    OK(ncclSend(DST, 1, ncclFloat, PREVIOUS(r), ON(r)));
    OK(ncclRecv(DST, 1, ncclFloat, NEXT(r), ON(r)));
    OK(ncclSend(SRC, count, ncclFloat, NEXT(r), ON(r)));
    OK(ncclRecv(SRC + last, count, ncclFloat, PREVIOUS(r), ON(r)));
  });
  CHECK("overlapping transfers", src, i == 2 * last ? staged[i] : i >= last && i < 2 * last ? input(PREVIOUS(r), i - last) : input(r, i));
}

static void split(void) {
  ncclComm_t parts[MAX_RANKS];
  GROUP(OK(ncclCommSplit(ranks[r].comm, r % 2, -r, &parts[r], NULL)));
  EACH(r) {
    int members, place;
    OK(ncclCommCount(parts[r], &members));
    OK(ncclCommUserRank(parts[r], &place));
    EXPECT(members == (size + 1 - r % 2) / 2 && place == members - 1 - r / 2, "rank %d became %d of %d", r, place, members);
  }
  GROUP({  // two communicators on one stream
    OK(ncclAllReduce(SRC, DST, count, ncclFloat, ncclSum, parts[r], ranks[r].stream));
    OK(ncclAllReduce(SRC, DST + count, count, ncclFloat, ncclSum, ON(r)));
  });
  CHECK("a part", dst, i < count ? reduced(ncclSum, i, r % 2, 2) : UP_TO(2 * count, sum(i - count)));
  EACH(r) OK(ncclCommDestroy(parts[r]));

  GROUP(OK(ncclCommSplit(ranks[r].comm, r ? 5 : NCCL_SPLIT_NOCOLOR, 0, &parts[r], NULL)));
  EACH(r) EXPECT((parts[r] == NULL) == (r == 0), "rank %d has the part %p", r, (void *)parts[r]);
  GROUP(OK(ncclCommAbort(parts[r])));
}

#ifdef ON_GPU
// The reduce-scatter is the first of its kind, so its set-up happens inside the capture.
static void graph(void) {
  CUgraphExec graphs[MAX_RANKS];
  EACH(r) {
    use_device(r);
    CU(cuStreamBeginCapture, ranks[r].stream, on_stand_in() ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL);
  }
  GROUP(OK(ncclAllReduce(SRC, DST, count, ncclFloat, ncclSum, ON(r))));
  GROUP(OK(ncclReduceScatter(SRC, DST + count, count, ncclFloat, ncclMax, ON(r))));
  CUgraph captured[MAX_RANKS];
  EACH(r) {
    use_device(r);
    CU(cuStreamEndCapture, ranks[r].stream, &captured[r]);
  }
  EACH(r) {
    use_device(r);
    CU(cuGraphInstantiateWithFlags, &graphs[r], captured[r], 0);
    CU(cuGraphDestroy, captured[r]);
    if (!on_stand_in()) CU(cuGraphUpload, graphs[r], ranks[r].stream);  // or a launch might wait for a peer's kernel
  }
  finish();
  for (int replay = 0; replay < 3; replay++) {
    EACH(r) {
      use_device(r);
      CU(cuGraphLaunch, graphs[r], ranks[r].stream);
    }
    CHECK("a replay", dst, i < count ? sum(i) : UP_TO(2 * count, reduced(ncclMax, r * count + i - count, 0, 1)));
  }
  EACH(r) {
    use_device(r);
    CU(cuGraphExecDestroy, graphs[r]);
  }
}

static void one_stream_for_two_ranks(void) {
  int gpus[] = {use_device(0), use_device(0)};
  ncclComm_t pair[2];
  OK(ncclCommInitAll(pair, 2, gpus));
  OK(ncclGroupStart());
  for (int r = 0; r < 2; r++) OK(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, pair[r], ranks[0].stream));
  REFUSED(ncclGroupEnd(), ncclInvalidUsage, "give each its own stream");
  for (int r = 0; r < 2; r++) OK(ncclCommDestroy(pair[r]));
}
#endif

static void begin(void) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  GROUP(use_device(r); OK(ncclCommInitRank(&ranks[r].comm, size, id, r)));
  EACH(r) {
    int gpu;
    OK(ncclCommCuDevice(ranks[r].comm, &gpu));
    EXPECT(gpu == use_device(r), "rank %d is on GPU %d, not on the one that was current", r, gpu);
    ranks[r].stream = new_stream(), ranks[r].other_stream = new_stream();
    SRC = allocate(sizeof staged);
    OK(ncclMemAlloc((void **)&DST, sizeof staged));
  }
}

// The streams go first, as they do in many programs.
static void end(void) {
  EACH(r) use_device(r), destroy_stream(ranks[r].stream), destroy_stream(ranks[r].other_stream);
  GROUP(OK(ncclCommFinalize(ranks[r].comm)));
  EACH(r) OK(ncclCommDestroy(ranks[r].comm));
  EACH(r) {
    use_device(r), release(SRC);
    OK(ncclMemFree(DST));
  }
}

#define STEP(call) (printf("%s, count %zu\n", #call, count), call)

int main(int argc, char **argv) {
  setlinebuf(stdout);
  size = argc > 1 ? atoi(argv[1]) : 0;
  if (size < 2 || size > MAX_RANKS) return printf("usage: groups RANKS [SECONDS], with 2 to %d ranks\n", MAX_RANKS), 2;
  if (argc > 2) limit_time(atoi(argv[2]));
  STEP(begin());
  const size_t counts[] = {0, 1, MAX_COUNT, 1025};
  for (int k = 0; k < 4; k++) count = counts[k], STEP(collectives());
  STEP(ops());
  STEP(mixed_group());
  STEP(split());
#ifdef ON_GPU
  STEP(one_stream_for_two_ranks());
  STEP(graph());
#endif
  STEP(overlapping_transfers());
  if (!on_stand_in()) count = 2500, STEP(many_transfers());  // the stand-in is slow, and moves no data
  STEP(end());
  printf("%d failures\n", failures);
  return failures > 0;
}
