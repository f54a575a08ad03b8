// What goccl does not implement. The names are here so that programs which import them still load.
#include "front.h"

static int refuse(const char *name, const char *cure) {
  return fail(GOCCL_INVALID_USAGE, "%s is not implemented; %s", name, cure);
}

#define REFUSE(name, cure, ...) \
  API(ncclResult_t, name, __VA_ARGS__) { return refuse(#name, cure); }

#define REBUILD "abort the communicator and make a new one"
#define SCALE "scale the data first and use ncclSum, or use ncclAvg"
#define ONE_SIDED "use the collectives, ncclSend and ncclRecv, or goccl's own channels"

// PyTorch ignores the result, and would go on with a plain sum if op were left as it is.
API(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type,
    ncclScalarResidence_t residence, ncclComm_t comm) {
  if (op) *op = (ncclRedOp_t)GOCCL_PREMUL_SUM;
  return refuse(__func__, SCALE);
}

// This keeps the last error, which says why there is no op to destroy.
API(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
  return (int)op == GOCCL_PREMUL_SUM ? GOCCL_INVALID_USAGE : refuse(__func__, SCALE);
}

REFUSE(ncclCommRevoke, REBUILD, ncclComm_t comm, int flags)
REFUSE(ncclCommShrink, REBUILD, ncclComm_t comm, int *ranks, int count, ncclComm_t *rest, ncclConfig_t *config, int flags)
REFUSE(ncclCommWindowRegister, ONE_SIDED, ncclComm_t comm, void *buffer, size_t size, ncclWindow_t *window, int flags)
REFUSE(ncclCommWindowDeregister, ONE_SIDED, ncclComm_t comm, ncclWindow_t window)

// From nccl_device.h.
REFUSE(ncclDevCommCreate, ONE_SIDED, ncclComm_t comm, const void *needs, void *device_comm)
REFUSE(ncclDevCommDestroy, ONE_SIDED, ncclComm_t comm, const void *device_comm)

// New in NCCL 2.29.
REFUSE(ncclCommGetUniqueId, REBUILD, ncclComm_t comm, ncclUniqueId *id)
REFUSE(ncclCommGrow, REBUILD, ncclComm_t comm, int size, const ncclUniqueId *id, int rank, ncclComm_t *grown, ncclConfig_t *config)
REFUSE(ncclWinGetUserPtr, ONE_SIDED, ncclComm_t comm, ncclWindow_t window, void **buffer)
REFUSE(ncclPutSignal, ONE_SIDED, const void *src, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
       size_t offset, int signal, int context, unsigned flags, ncclComm_t comm, cudaStream_t stream)
REFUSE(ncclSignal, ONE_SIDED, int peer, int signal, int context, unsigned flags, ncclComm_t comm, cudaStream_t stream)
REFUSE(ncclWaitSignal, ONE_SIDED, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, cudaStream_t stream)
