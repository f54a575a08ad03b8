// The ops that a program makes: premultiplied sums.
#include "front.h"

API(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *scalar, ncclDataType_t type,
    ncclScalarResidence_t residence, ncclComm_t comm) {
  if (op) *op = (ncclRedOp_t)GOCCL_NO_OP;  // PyTorch ignores a failure, and would go on with a plain sum
  const void *value = residence ? scalar : NULL;  // Go must not take a device's address for a pointer
  return run(CALL(GOCCL_CREATE_OP, comm, .out = op, .src = (uintptr_t)scalar, .value = value, .datatype = type, .flags = residence), 1);
}

API(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) { return run(CALL(GOCCL_DESTROY_OP, comm, .op = op), 1); }

struct goccl_call *with_scalar(struct goccl_call *call) {
  if (call->op < GOCCL_FIRST_MADE_OP) return call;
  struct goccl_call question = *call;
  question.kind = GOCCL_FIND_OP, question.out = &call->scalar;
  run(&question, 1);  // whatever is wrong is reported when the call itself is checked
  return call;
}
