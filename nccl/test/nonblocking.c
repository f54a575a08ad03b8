// Groups on communicators with blocking = 0, whose peer is late. Usage: nonblocking NAME SECONDS
#include "machine.h"

static ncclComm_t pair[2];
static ncclUniqueId id;
static float x[2] = {1, 2}, y[2];

#define GROUPED(...) (ncclGroupStart(), __VA_ARGS__, ncclGroupEnd())
#define IN_PROGRESS(call) EXPECT((call) == ncclInProgress, "%s is not in progress: %s", #call, ncclGetLastError(NULL))

static ncclResult_t settled(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress) usleep(1000), result = state_of(comm);
  return result;
}

static ncclResult_t join(int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  use_device(rank);
  return GROUPED(ncclCommInitRankConfig(&pair[rank], 2, id, rank, &config));
}

static void join_both(void) {
  OK(ncclGetUniqueId(&id));
  for (int r = 0; r < 2; r++) IN_PROGRESS(join(r));
  for (int r = 0; r < 2; r++) OK(settled(pair[r], ncclInProgress));
}

static void destroy_both(void) {
  for (int r = 0; r < 2; r++) OK(ncclCommDestroy(pair[r]));
}

static void late_join(void) {
  OK(ncclGetUniqueId(&id));
  IN_PROGRESS(join(0));
  usleep(100000);
  IN_PROGRESS(state_of(pair[0]));
  OK(ncclCommAbort(pair[0]));

  ncclComm_t parts[2];
  join_both();
  IN_PROGRESS(GROUPED(ncclCommSplit(pair[0], 0, 1, &parts[0], NULL)));
  OK(settled(pair[1], GROUPED(ncclCommSplit(pair[1], 0, 0, &parts[1], NULL))));
  OK(settled(pair[0], ncclInProgress));
  IN_PROGRESS(GROUPED(ncclRecv(y, 1, ncclFloat, 0, parts[0], NULL)));  // a part is in its parent's mode
  for (int r = 0; r < 2; r++) OK(ncclCommAbort(parts[r]));
  destroy_both();
}

static void late_send(void) {
  join_both();
  IN_PROGRESS(GROUPED(ncclSend(x, 2, ncclFloat, 1, pair[0], NULL)));
  usleep(100000);
  IN_PROGRESS(state_of(pair[0]));
  OK(settled(pair[1], GROUPED(ncclRecv(y, 2, ncclFloat, 0, pair[1], NULL))));
  OK(settled(pair[0], ncclInProgress));
  EXPECT(y[0] == 1 && y[1] == 2, "received %g and %g", y[0], y[1]);
  destroy_both();

  join_both();
  IN_PROGRESS(GROUPED(ncclSend(x, 2, ncclFloat, 1, pair[0], NULL)));
  OK(ncclCommAbort(pair[0]));
  REFUSED(settled(pair[1], GROUPED(ncclRecv(y, 2, ncclFloat, 0, pair[1], NULL))), ncclRemoteError, "ncclCommAbort");
  OK(ncclCommAbort(pair[1]));
}

static void *receive_late(void *unused) {
  usleep(300000);
  for (int i = 0; i < 2; i++) OK(ncclRecv(&y[i], 1, ncclFloat, 0, pair[1], NULL));
  return unused;
}

// A program that does not poll still has its calls run in order, and before the communicator ends.
static void unpolled(void) {
  pthread_t receiver;
  join_both();
  pthread_create(&receiver, NULL, receive_late, NULL);
  IN_PROGRESS(GROUPED(ncclSend(&x[0], 1, ncclFloat, 1, pair[0], NULL)));
  GROUPED(ncclSend(&x[1], 1, ncclFloat, 1, pair[0], NULL));
  OK(ncclCommDestroy(pair[0]));
  pthread_join(receiver, NULL);
  EXPECT(y[0] == 1 && y[1] == 2, "received %g and %g", y[0], y[1]);
  OK(ncclCommDestroy(pair[1]));
}

static void late_error(void) {
  join_both();
  REFUSED(GROUPED(ncclSend(x, 1, ncclFloat, 5, pair[0], NULL)), ncclInvalidArgument, "no rank 5");
  OK(state_of(pair[0]));
  IN_PROGRESS(GROUPED(ncclAllReduce(x, y, 1, ncclFloat, ncclSum, pair[0], NULL)));
  GROUPED(ncclAllReduce(x, y, 2, ncclFloat, ncclSum, pair[1], NULL));
  for (int r = 0; r < 2; r++) REFUSED(settled(pair[r], ncclInProgress), ncclInvalidUsage, "mismatch");
  REFUSED(GROUPED(ncclCommFinalize(pair[0]), ncclCommDestroy(pair[0])), ncclInvalidUsage, "mismatch");
  REFUSED(ncclCommDestroy(pair[0]), ncclInvalidArgument, "not a live communicator");
  OK(ncclCommDestroy(pair[1]));
}

// A communicator is done, and can be ended, while another of its group still waits.
static void one_of_two(void) {
  join_both();
  ncclComm_t waiting[2] = {pair[0], pair[1]};
  join_both();
  IN_PROGRESS(GROUPED(ncclRecv(&y[0], 1, ncclFloat, 1, waiting[0], NULL), ncclRecv(&y[1], 1, ncclFloat, 1, pair[0], NULL)));
  OK(ncclSend(&x[1], 1, ncclFloat, 0, pair[1], NULL));
  OK(settled(pair[0], ncclInProgress));
  EXPECT(y[1] == 2, "received %g", y[1]);
  destroy_both();
  IN_PROGRESS(state_of(waiting[0]));
  for (int r = 0; r < 2; r++) OK(ncclCommAbort(waiting[r]));
}

// On a GPU, a call that has been made before is queued at once, without its peer.
static void familiar(void) {
  float *data[2];
  cudaStream_t streams[2];
  join_both();
  for (int r = 0; r < 2; r++) use_device(r), data[r] = allocate(64), streams[r] = new_stream();
#define SUM(r) GROUPED(ncclAllReduce(data[r], data[r], 16, ncclFloat, ncclSum, pair[r], streams[r]))
  IN_PROGRESS(SUM(0));
  OK(settled(pair[1], SUM(1)));
  OK(settled(pair[0], ncclInProgress));
  for (int i = 0; i < 1000; i++) OK(SUM(i % 2));
  for (int i = 0; i < 10; i++) {  // each with a new op, as in PyTorch
    const int r = i % 2;
    ncclRedOp_t op;
    OK(ncclRedOpCreatePreMulSum(&op, x, ncclFloat, ncclScalarHostImmediate, pair[r]));
    ncclResult_t result = GROUPED(ncclAllReduce(data[r], data[r], 16, ncclFloat, op, pair[r], streams[r]), ncclRedOpDestroy(op, pair[r]));
    if (i == 0) IN_PROGRESS(result);
    else OK(i == 1 ? settled(pair[1], result) : result);
    if (i == 1) OK(settled(pair[0], ncclInProgress));
  }
  destroy_both();
  for (int r = 0; r < 2; r++) use_device(r), release(data[r]), destroy_stream(streams[r]);
}

int main(int argc, char **argv) {
  setlinebuf(stdout);
  CASE(late_join) CASE(late_send) CASE(unpolled) CASE(late_error) CASE(one_of_two) CASE(familiar)
  return printf("usage: nonblocking NAME SECONDS\n"), 2;
}
