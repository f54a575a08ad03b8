// A trial is one call: its buffers, the making of it, and what must be in memory afterwards.
#include "exact.h"

// The last three are sends and receives: with a neighbour in turn, round a ring, and with every rank.
enum call { ALL_REDUCE, REDUCE_SCATTER, REDUCE, ALL_GATHER, BROADCAST, BCAST, ALL_TO_ALL, GATHER, SCATTER, PAIR, RING, MESH, CALLS };

static const struct {
  const char *name;
  int wide_src, wide_dst;  // whether the buffer has a part for each rank
  int has_in_place;
} calls[] = {
    {"AllReduce", 0, 0, 1}, {"ReduceScatter", 1, 0, 1}, {"Reduce", 0, 0, 1},   {"AllGather", 0, 1, 1},
    {"Broadcast", 0, 0, 1}, {"Bcast", 0, 0, 1},         {"AlltoAll", 1, 1, 0}, {"Gather", 0, 1, 1},
    {"Scatter", 1, 0, 1},   {"pair", 0, 0, 0},          {"ring", 0, 0, 0},     {"mesh", 1, 1, 0},
};

struct team {
  ncclComm_t comm;
  int rank, size;
  char *memory;  // of ARENA bytes
  int symmetric;  // every rank must pass the same offsets
};

enum { ARENA = 16 << 20, GUARD = 256 };

struct trial {
  const struct team *team;
  enum call call;
  ncclDataType_t type;
  enum op op;
  size_t count;
  int in_place, seed;

  // Set by prepare. Its part of the arena holds a scalar and the buffers, each between guards.
  size_t begin, src, dst, end;
  int root;
  ncclRedOp_t handle;
  ncclResult_t result;  // the first that was not a success
};

static cudaStream_t stream;
static int group_depth;
static char wanted[ARENA], found[ARENA];

// Waits until a non-blocking communicator is ready for the next call.
static ncclResult_t settled(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress && (result = state_of(comm)) == ncclInProgress) usleep(50);
  return result;
}

static void note(struct trial *t, ncclResult_t result) {
  if (group_depth == 0) result = settled(t->team->comm, result);
  if (t->result == ncclSuccess && result != ncclInProgress) t->result = result;
}

static void start_group(void) {
  OK(ncclGroupStart());
  group_depth++;
}

static ncclResult_t end_group(void) { return group_depth--, ncclGroupEnd(); }

static int is_premultiplied(const struct trial *t) { return t->op == HOST_SCALAR || t->op == DEVICE_SCALAR; }

static size_t past(size_t offset) { return (offset / GUARD + 2) * GUARD; }

// Lays a trial out from the offset begin.
static void place(struct trial *t, size_t begin) {
  size_t size = types[t->type].size, part = t->count * size, whole = part * t->team->size;
  size_t skew = t->seed % 3 == 0 ? size : 0;  // an element's alignment is all that NCCL asks for
  int wide_src = calls[t->call].wide_src, wide_dst = calls[t->call].wide_dst;
  t->begin = begin, t->root = t->seed / 3 % t->team->size;
  t->src = t->dst = begin + GUARD + skew;
  if (t->in_place) {
    t->end = past(t->src + (wide_src || wide_dst ? whole : part));
    if (wide_src) t->dst += t->team->rank * part;
    if (wide_dst) t->src += t->team->rank * part;
  } else {
    t->dst = past(t->src + (wide_src ? whole : part)) + (t->seed % 2 ? skew : 0);
    t->end = past(t->dst + (wide_dst ? whole : part));
  }
  if (!EXPECT(t->end <= ARENA, "the trials need %zu bytes", t->end)) exit(1);
}

static void write_result(const struct trial *t, const struct data *d) {
  int rank = t->team->rank, size = t->team->size;
  size_t count = t->count, part = count * d->type->size;
  char *dst = wanted + t->dst;
  if ((t->call == REDUCE || t->call == GATHER) && rank != t->root) return;
  switch (t->call) {
    case ALL_REDUCE: case REDUCE: generate(dst, d, REDUCED, 0, count); break;
    case REDUCE_SCATTER: generate(dst, d, REDUCED, rank * count, count); break;
    case BROADCAST: case BCAST: generate(dst, d, t->root, 0, count); break;
    case SCATTER: generate(dst, d, t->root, rank * count, count); break;
    case PAIR: generate(dst, d, rank ^ 1, 0, count); break;
    case RING: generate(dst, d, (rank + size - 1) % size, 0, count); break;
    default:
      for (int r = 0; r < size; r++) generate(dst + r * part, d, r, calls[t->call].wide_src ? rank * count : 0, count);
  }
}

// A host scalar is read as the op is made, and a device scalar only as the collective runs. So the
// first is spoiled at once, and the second is not yet there.
static void create_op(struct trial *t) {
  uint64_t scalar = scalar_bits(&types[t->type], t->team->rank);
  memcpy(wanted + t->begin, &scalar, types[t->type].size);
  if (t->op == HOST_SCALAR) note(t, ncclRedOpCreatePreMulSum(&t->handle, &scalar, t->type, ncclScalarHostImmediate, t->team->comm));
  else note(t, ncclRedOpCreatePreMulSum(&t->handle, t->team->memory + t->begin, t->type, ncclScalarDevice, t->team->comm));
  *(volatile uint64_t *)&scalar = 0;
}

static void prepare(struct trial *t, size_t begin) {
  const struct data d = {&types[t->type], t->op, t->team->size, t->seed};
  place(t, begin);
  // Guards differ by rank and by buffer, or a copy that ran over would change nothing.
  size_t second = t->in_place ? t->end : t->dst - GUARD / 2;
  memset(wanted + begin, 0xa1 + t->team->rank, second - begin);
  memset(wanted + second, 0xb9 + t->team->rank, t->end - second);
  generate(wanted + t->src, &d, t->team->rank, 0, t->count * (calls[t->call].wide_src ? d.ranks : 1));
  t->handle = (ncclRedOp_t)t->op;
  if (is_premultiplied(t)) create_op(t);
  upload(t->team->memory + begin, wanted + begin, t->end - begin, stream);
  write_result(t, &d);
}

static void transfer(struct trial *t, char *src, char *dst) {
  ncclComm_t comm = t->team->comm;
  int rank = t->team->rank, size = t->team->size;
  if (t->call == PAIR) {
    for (int turn = 0; turn < 2; turn++)
      note(t, turn == rank % 2 ? ncclSend(src, t->count, t->type, rank ^ 1, comm, stream)
                               : ncclRecv(dst, t->count, t->type, rank ^ 1, comm, stream));
    return;
  }
  size_t part = t->call == MESH ? t->count * types[t->type].size : 0;
  start_group();
  for (int step = 1; step <= (t->call == MESH ? size : 1); step++) {
    int to = (rank + step) % size, from = (rank + size - step) % size;
    note(t, ncclSend(src + to * part, t->count, t->type, to, comm, stream));
    note(t, ncclRecv(dst + from * part, t->count, t->type, from, comm, stream));
  }
  note(t, end_group());
}

static void launch(struct trial *t) {
  if (t->result != ncclSuccess) return;
  ncclComm_t comm = t->team->comm;
  char *src = t->team->memory + t->src, *dst = t->team->memory + t->dst;
  int omit = t->team->rank != t->root && !t->in_place && !t->team->symmetric;  // a buffer that only the root uses
  switch (t->call) {
    case ALL_REDUCE: note(t, ncclAllReduce(src, dst, t->count, t->type, t->handle, comm, stream)); break;
    case REDUCE_SCATTER: note(t, ncclReduceScatter(src, dst, t->count, t->type, t->handle, comm, stream)); break;
    case REDUCE: note(t, ncclReduce(src, omit ? NULL : dst, t->count, t->type, t->handle, t->root, comm, stream)); break;
    case ALL_GATHER: note(t, ncclAllGather(src, dst, t->count, t->type, comm, stream)); break;
    case BROADCAST: note(t, ncclBroadcast(omit ? NULL : src, dst, t->count, t->type, t->root, comm, stream)); break;
    case BCAST: note(t, ncclBcast(dst, t->count, t->type, t->root, comm, stream)); break;
    case ALL_TO_ALL: note(t, ncclAlltoAll(src, dst, t->count, t->type, comm, stream)); break;
    case GATHER: note(t, ncclGather(src, omit ? NULL : dst, t->count, t->type, t->root, comm, stream)); break;
    case SCATTER: note(t, ncclScatter(omit ? NULL : src, dst, t->count, t->type, t->root, comm, stream)); break;
    default: transfer(t, src, dst);
  }
}

// The collective need not have run yet.
static void destroy_op(struct trial *t) {
  if (is_premultiplied(t) && t->result == ncclSuccess) note(t, ncclRedOpDestroy(t->handle, t->team->comm));
}

static void describe(const struct trial *t, char *text, size_t room) {
  snprintf(text, room, "%s %s of %zu %s%s, root %d, %d ranks, seed %d", calls[t->call].name, op_names[t->op], t->count,
           types[t->type].name, t->in_place ? " in place" : "", t->root, t->team->size, t->seed);
}

// Returns what is wrong, or NULL. Inputs and guards must be as they were.
static const char *fault_of(const struct trial *t) {
  static char text[400];
  if (t->result != ncclSuccess) return snprintf(text, sizeof text, "error %d: %s", t->result, ncclGetLastError(NULL)), text;
  download(found + t->begin, t->team->memory + t->begin, t->end - t->begin, stream);
  if (!memcmp(found + t->begin, wanted + t->begin, t->end - t->begin)) return NULL;
  size_t size = types[t->type].size, first = 0, wrong = 0;
  for (size_t at = t->begin; at < t->end; at += size)
    if (memcmp(found + at, wanted + at, size) && !wrong++) first = at;
  unsigned long long got = 0, want = 0;
  memcpy(&got, found + first, size), memcpy(&want, wanted + first, size);
  snprintf(text, sizeof text, "%zu wrong; dst[%ld] is %#llx, not %#llx", wrong, (long)(first - t->dst) / (long)size, got, want);
  return text;
}
