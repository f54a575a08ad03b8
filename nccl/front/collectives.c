// The calls that move data.
#include "front.h"

// Takes count, type, comm and stream from the function around it.
#define QUEUE(kind, from, to, ...)                                                                         \
  submit(CALL(kind, comm, .src = (uintptr_t)(from), .dst = (uintptr_t)(to), .count = count, .datatype = type, \
              .stream = (uintptr_t)stream, __VA_ARGS__))

#define BUFFERS const void *src, void *dst, size_t count, ncclDataType_t type
#define WHERE ncclComm_t comm, cudaStream_t stream

API(ncclResult_t, ncclAllReduce, BUFFERS, ncclRedOp_t op, WHERE) { return QUEUE(GOCCL_ALL_REDUCE, src, dst, .op = op); }

API(ncclResult_t, ncclReduceScatter, BUFFERS, ncclRedOp_t op, WHERE) { return QUEUE(GOCCL_REDUCE_SCATTER, src, dst, .op = op); }

API(ncclResult_t, ncclReduce, BUFFERS, ncclRedOp_t op, int root, WHERE) {
  return QUEUE(GOCCL_REDUCE, src, dst, .op = op, .peer = root);
}

API(ncclResult_t, ncclAllGather, BUFFERS, WHERE) { return QUEUE(GOCCL_ALL_GATHER, src, dst); }

API(ncclResult_t, ncclAlltoAll, BUFFERS, WHERE) { return QUEUE(GOCCL_ALL_TO_ALL, src, dst); }

API(ncclResult_t, ncclBroadcast, BUFFERS, int root, WHERE) { return QUEUE(GOCCL_BROADCAST, src, dst, .peer = root); }

API(ncclResult_t, ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root, WHERE) {
  return QUEUE(GOCCL_BROADCAST, buffer, buffer, .peer = root);
}

API(ncclResult_t, ncclGather, BUFFERS, int root, WHERE) { return QUEUE(GOCCL_GATHER, src, dst, .peer = root); }

API(ncclResult_t, ncclScatter, BUFFERS, int root, WHERE) { return QUEUE(GOCCL_SCATTER, src, dst, .peer = root); }

API(ncclResult_t, ncclSend, const void *src, size_t count, ncclDataType_t type, int peer, WHERE) {
  return QUEUE(GOCCL_SEND, src, NULL, .peer = peer);
}

API(ncclResult_t, ncclRecv, void *dst, size_t count, ncclDataType_t type, int peer, WHERE) {
  return QUEUE(GOCCL_RECV, NULL, dst, .peer = peer);
}
