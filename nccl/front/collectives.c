// The calls that move data.
#include "front.h"

// The start of ncclCollConfig_t. What lies before the event is advice on NCCL's own algorithms.
struct call_config {
  struct versioned head;
  void *extensions;
  int min_blocks, max_blocks, switch_blocks, cluster_size;
  const char *algorithms;
  int force_algorithms, policy;
  uint64_t profiler_tag;
  void *launch_event;
};

static int submit_with(const ncclCollConfig_t *given, struct goccl_call *call) {
  struct call_config config = {0};
  int result = read_versioned(call->name, "NCCL_COLLCONFIG_INITIALIZER", given, &config, sizeof config);
  call->event = (uintptr_t)config.launch_event;
  return result ? cancel_group(result) : submit(call);
}

// Takes count, type, comm and stream from the function around it.
#define MOVE(kind, from, to, ...) \
  CALL(kind, comm, .src = (uintptr_t)(from), .dst = (uintptr_t)(to), .count = count, .datatype = type, .stream = (uintptr_t)stream, __VA_ARGS__)

// Defines a collective, and its form that takes a config.
#define COLLECTIVE(name, call, ...)                              \
  API(ncclResult_t, name, __VA_ARGS__) { return submit(call); } \
  API(ncclResult_t, name##Config, __VA_ARGS__, const ncclCollConfig_t *config) { return submit_with(config, call); }

#define BUFFERS const void *src, void *dst, size_t count, ncclDataType_t type
#define WHERE ncclComm_t comm, cudaStream_t stream

COLLECTIVE(ncclAllReduce, with_scalar(MOVE(GOCCL_ALL_REDUCE, src, dst, .op = op)), BUFFERS, ncclRedOp_t op, WHERE)
COLLECTIVE(ncclReduceScatter, with_scalar(MOVE(GOCCL_REDUCE_SCATTER, src, dst, .op = op)), BUFFERS, ncclRedOp_t op, WHERE)
COLLECTIVE(ncclReduce, with_scalar(MOVE(GOCCL_REDUCE, src, dst, .op = op, .peer = root)), BUFFERS, ncclRedOp_t op, int root, WHERE)
COLLECTIVE(ncclAllGather, MOVE(GOCCL_ALL_GATHER, src, dst), BUFFERS, WHERE)
COLLECTIVE(ncclAlltoAll, MOVE(GOCCL_ALL_TO_ALL, src, dst), BUFFERS, WHERE)
COLLECTIVE(ncclBroadcast, MOVE(GOCCL_BROADCAST, src, dst, .peer = root), BUFFERS, int root, WHERE)
COLLECTIVE(ncclGather, MOVE(GOCCL_GATHER, src, dst, .peer = root), BUFFERS, int root, WHERE)
COLLECTIVE(ncclScatter, MOVE(GOCCL_SCATTER, src, dst, .peer = root), BUFFERS, int root, WHERE)

API(ncclResult_t, ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root, WHERE) {
  return submit(MOVE(GOCCL_BROADCAST, buffer, buffer, .peer = root));
}

API(ncclResult_t, ncclSend, const void *src, size_t count, ncclDataType_t type, int peer, WHERE) {
  return submit(MOVE(GOCCL_SEND, src, NULL, .peer = peer));
}

API(ncclResult_t, ncclRecv, void *dst, size_t count, ncclDataType_t type, int peer, WHERE) {
  return submit(MOVE(GOCCL_RECV, NULL, dst, .peer = peer));
}
