// Peers that are late, or die. Each rank is a process. Usage: absent NAME SECONDS
#include <sys/wait.h>

#include "machine.h"

enum { UNHEARD_STATUS = 70 };

static ncclComm_t comm;
static cudaStream_t stream;
static float *x;

static void sum(void) { OK(ncclAllReduce(x, x, 1, ncclFloat, ncclSum, comm, stream)); }

static void expect_sum(void (*queue)(void)) {
  float value = 1;
  upload(x, &value, sizeof value, stream);
  queue();
  download(&value, x, sizeof value, stream);
  EXPECT(value == 2, "the sum is %g", value);
}

// Runs a job of two, and returns how rank 0 ended.
static int job(void (*body)(int rank)) {
  int ids[2], status;
  pid_t ranks[2];
  if (pipe(ids)) abort();
  for (int rank = 0; rank < 2; rank++) {
    if ((ranks[rank] = fork())) continue;
    ncclUniqueId id;
    alarm(100);
    use_device(rank), stream = new_stream(), x = allocate(sizeof *x);
    if (rank == 0) OK(ncclGetUniqueId(&id));
    if ((rank ? read(ids[0], &id, sizeof id) : write(ids[1], &id, sizeof id)) != sizeof id) abort();
    OK(ncclCommInitRank(&comm, 2, id, rank));
    expect_sum(sum);
    body(rank);
    exit(failures);
  }
  waitpid(ranks[1], &status, 0), waitpid(ranks[0], &status, 0);
  return status;
}

static void dawdle(int rank) {
  if (rank == 1) sleep(1);
  expect_sum(sum);
}

static void late(void) {
  setenv("GOCCL_WARN_AFTER", "0.2", 1), unsetenv("GOCCL_TIMEOUT");
  EXPECT(job(dawdle) == 0, "rank 0 did not wait");
}

static void idle_while_peer_dies(int rank) {
  usleep(rank ? 200000 : 1500000);
  if (rank == 1) raise(SIGKILL);
  _exit(failures);
}

// The caller looks for the failure in the log.
static void unasked(void) { EXPECT(job(idle_while_peer_dies) == 0, "a rank with no call under way was ended"); }

#ifdef ON_GPU
static CUgraphExec graph;

static void replay(void) { CU(cuGraphLaunch, graph, stream); }

// Leaves rank 0 with replays that its dead peer will never match.
static void outlive(int rank) {
  CUgraph captured;
  CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  sum();
  CU(cuStreamEndCapture, stream, &captured);
  CU(cuGraphInstantiateWithFlags, &graph, captured, 0);
  expect_sum(replay);
  if (rank == 1) usleep(500000), raise(SIGKILL);
  replay(), replay();
}

static void never_ask(int rank) {
  outlive(rank);
  wait_for(stream);
  EXPECT(0, "replays returned with wrong data");
}

static void ask(int rank) {
  outlive(rank);
  sleep(2);
  EXPECT(((CUresult(*)(CUstream))driver("cuStreamQuery"))(stream) == CUDA_ERROR_NOT_READY, "the stream was not held");
  EXPECT(state_of(comm) == ncclRemoteError, "the death is not reported");
  wait_for(stream);
  OK(ncclCommAbort(comm));
}

static void destroy(int rank) {
  outlive(rank);
  REFUSED(ncclCommDestroy(comm), ncclRemoteError, "rank 1");
}

static void replays(void) {
  EXPECT(job(ask) == 0, "a program that asked did not go on");
  EXPECT(job(destroy) == 0, "ncclCommDestroy hid a failure");
  int status = job(never_ask);
  EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == UNHEARD_STATUS, "a program that never asked ended with status %#x", status);
}
#endif

int main(int argc, char **argv) {
  setlinebuf(stdout);
  CASE(late) CASE(unasked)
#ifdef ON_GPU
  CASE(replays)
#endif
  return printf("usage: absent NAME SECONDS\n"), 2;
}
