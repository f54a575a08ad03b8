// The functions that need a newer nccl.h than 2.28, and windows. Usage: recent SECONDS
#include "machine.h"

// This header declares inline functions that only C++ defines, which a C compiler warns of.
#define inline
#include <nccl_device/host.h>
#undef inline

static ncclComm_t pair[2];
static cudaStream_t streams[2];
static float *src[2], *dst[2];

#define ON(r) pair[r], streams[r]
#define BOTH(call)                       \
  do {                                   \
    OK(ncclGroupStart());                \
    for (int r = 0; r < 2; r++) OK(call); \
    OK(ncclGroupEnd());                  \
  } while (0)

// Rank 0 holds 1, 2 and rank 1 holds 10, 20. The arguments are what each must have received.
static void expect(const char *what, float a0, float a1, float b0, float b1) {
  const float want[2][2] = {{a0, a1}, {b0, b1}}, zeros[2] = {0};
  for (int r = 0; r < 2; r++) {
    float got[2];
    use_device(r);
    download(got, dst[r], sizeof got, streams[r]);
    EXPECT(on_stand_in() || !memcmp(got, want[r], sizeof got), "%s: rank %d has %g and %g", what, r, got[0], got[1]);
    upload(dst[r], zeros, sizeof zeros, streams[r]);
  }
}

static void configs(void) {
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER, blank = {0};
  config.maxCTAs = 2;
  BOTH(ncclAllReduceConfig(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r), r ? &config : NULL));
  expect("all-reduce", 11, 22, 11, 22);
  BOTH(ncclReduceScatterConfig(src[r], dst[r], 1, ncclFloat, ncclSum, ON(r), &config));
  expect("reduce-scatter", 11, 0, 22, 0);
  BOTH(ncclReduceConfig(src[r], dst[r], 2, ncclFloat, ncclSum, 1, ON(r), &config));
  expect("reduce", 0, 0, 11, 22);
  BOTH(ncclAllGatherConfig(src[r], dst[r], 1, ncclFloat, ON(r), &config));
  expect("all-gather", 1, 10, 1, 10);
  BOTH(ncclAlltoAllConfig(src[r], dst[r], 1, ncclFloat, ON(r), &config));
  expect("all-to-all", 1, 10, 2, 20);
  BOTH(ncclBroadcastConfig(src[r], dst[r], 2, ncclFloat, 1, ON(r), &config));
  expect("broadcast", 10, 20, 10, 20);
  BOTH(ncclGatherConfig(src[r], dst[r], 1, ncclFloat, 1, ON(r), &config));
  expect("gather", 0, 0, 1, 10);
  BOTH(ncclScatterConfig(src[r], dst[r], 1, ncclFloat, 1, ON(r), &config));
  expect("scatter", 10, 0, 20, 0);
  REFUSED(ncclAllGatherConfig(src[0], dst[0], 1, ncclFloat, ON(0), &blank), ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
}

#ifdef ON_GPU
// The driver gives the time between two events only if both have been recorded.
static void launch_events(void) {
  ncclCollConfig_t config[2] = {NCCL_COLLCONFIG_INITIALIZER, NCCL_COLLCONFIG_INITIALIZER};
  for (int r = 0; r < 2; r++) {
    use_device(r);
    CU(cuEventCreate, (CUevent *)&config[r].launchCompletionEvent, 0);
  }
  BOTH(ncclAllReduceConfig(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r), &config[r]));
  expect("all-reduce with an event", 11, 22, 11, 22);
  for (int r = 0; r < 2; r++) {
    float time;
    CUevent event = (CUevent)config[r].launchCompletionEvent;
    use_device(r);
#undef cuEventElapsedTime
    extern CUresult cuEventElapsedTime(float *, CUevent, CUevent);
    CU(cuEventElapsedTime, &time, event, event);
    CU(cuEventDestroy, event);
  }
}
#endif

static ncclCommProperties_t properties_of(ncclComm_t comm) {
  ncclCommProperties_t p = NCCL_COMM_PROPERTIES_INITIALIZER;
  memset(&p.rank, 1, sizeof p - offsetof(ncclCommProperties_t, rank));
  OK(ncclCommQueryProperties(comm, &p));
  return p;
}

static void properties(void) {
  ncclCommProperties_t p = properties_of(pair[1]), old = NCCL_COMM_PROPERTIES_INITIALIZER, blank = {0};
  EXPECT(p.rank == 1 && p.nRanks == 2 && p.nLsaTeams == 2 && p.cudaDev == use_device(1), "rank %d of %d, on GPU %d", p.rank, p.nRanks, p.cudaDev);
  EXPECT(!p.deviceApiSupport && !p.multimemSupport && !p.hostRmaSupport && !p.ginType && !p.ginSupport[2] && !p.cftCountedSupport,
         "a feature is claimed");
  ncclComm_t parts[2];
  BOTH(ncclCommSplit(pair[r], 0, 0, &parts[r], NULL));
  EXPECT(p.commHash == properties_of(pair[0]).commHash && p.commHash != properties_of(parts[0]).commHash, "the hash names no communicator");
  BOTH(ncclCommDestroy(parts[r]));
  old.size = offsetof(ncclCommProperties_t, nLsaTeams), old.nLsaTeams = 77;
  OK(ncclCommQueryProperties(pair[1], &old));
  EXPECT(old.rank == 1 && old.nLsaTeams == 77, "an older, shorter structure was overrun");
  REFUSED(ncclCommQueryProperties(pair[1], &blank), ncclInvalidArgument, "NCCL_COMM_PROPERTIES_INITIALIZER");

  ncclTeam_t world = ncclTeamWorld(pair[1]), own = ncclTeamLsa(pair[1]);
  EXPECT(world.nRanks == 2 && world.rank == 1 && own.nRanks == 1 && !ncclTeamWorld(NULL).nRanks, "the teams are wrong");
  EXPECT(ncclTeamRankToWorld(pair[1], own, 0) == 1 && ncclTeamRankToLsa(pair[1], world, 1) == 0, "a rank is mapped wrongly");
  EXPECT(ncclLLA2ACalcSlots(5, 17) == 15, "the slots are miscounted");
  ncclDevCommRequirements_t needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  ncclDevComm_t device_comm;
  REFUSED(ncclDevCommCreate(pair[0], &needs, &device_comm), ncclInvalidUsage, "not implemented");

  ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  OK(ncclSetEncryption(&encryption));
  encryption.mode = NCCL_ENCRYPTION_MODE_PSK, encryption.psk = "a key";
  REFUSED(ncclSetEncryption(&encryption), ncclInvalidUsage, "does not encrypt");
}

// Makes each rank's buffers lie this far into its memory, with the usual contents.
static void move_into(float *memory[2], int at0, int at1) {
  for (int r = 0; r < 2; r++) {
    use_device(r), src[r] = memory[r] + (r ? at1 : at0), dst[r] = src[r] + 64;
    upload(src[r], (float[]){r ? 10 : 1, r ? 20 : 2}, 8, streams[r]);
    upload(dst[r], (float[]){0, 0}, 8, streams[r]);
  }
}

static void allocate_both(float *memory[2]) {
  for (int r = 0; r < 2; r++) {
    use_device(r);
    OK(ncclMemAlloc((void **)&memory[r], 4096));
  }
}

static void windows(void) {
  float *memory[2], *usual[2][2] = {{src[0], src[1]}, {dst[0], dst[1]}};
  ncclWindow_t each[2];
  void *pointer;
  allocate_both(memory), move_into(memory, 4, 4);
  use_device(1), upload(memory[0], (float[]){0}, 4, streams[1]); // one GPU reaches the other's
  BOTH(ncclCommWindowRegister(pair[r], memory[r], 4096, &each[r], NCCL_WIN_COLL_SYMMETRIC));
  OK(ncclWinGetUserPtr(pair[0], each[0], &pointer));
  EXPECT(pointer == memory[0], "the window is at %p", pointer);
  BOTH(ncclAllReduce(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r)));
  expect("all-reduce in a window", 11, 22, 11, 22);
  BOTH(ncclAllGather(src[r] + r, src[r], 1, ncclFloat, ON(r)));
  BOTH(ncclReduceScatter(src[r], dst[r] + r, 1, ncclFloat, ncclSum, ON(r)));
  expect("all-gather in place, then reduce-scatter to offsets that differ", 2, 0, 0, 40);
  REFUSED(ncclCommWindowDeregister(pair[0], each[1]), ncclInvalidArgument, "ncclCommWindowRegister");
  REFUSED(ncclCommWindowRegister(pair[0], NULL, 8, (ncclWindow_t *)&pointer, 0), ncclInvalidArgument, "buffer");

  for (int r = 0; r < 2; r++) OK(ncclMemFree(memory[r]));
  allocate_both(memory), move_into(memory, 4, 4);
  BOTH(ncclAllReduce(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r)));
  expect("all-reduce where a freed window may have been", 11, 22, 11, 22);
  BOTH(ncclCommWindowDeregister(pair[r], each[r]));
  REFUSED(ncclWinGetUserPtr(pair[0], each[0], &pointer), ncclInvalidArgument, "not a live window");

  move_into(memory, 4, 8);
  BOTH(ncclCommWindowRegister(pair[r], memory[r], r ? 4096 : 2048, &each[r], NCCL_WIN_COLL_SYMMETRIC));
  BOTH(ncclAllReduce(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r)));
  expect("all-reduce in windows that differ", 11, 22, 11, 22);
  BOTH(ncclCommWindowDeregister(pair[r], each[r]));

  // A first call's set-up compares the offsets only if it goes through the window.
  ncclComm_t parts[2];
  BOTH(ncclCommSplit(pair[r], 0, 0, &parts[r], NULL));
  BOTH(ncclCommWindowRegister(parts[r], memory[r], 4096, &each[r], NCCL_WIN_COLL_SYMMETRIC));
  OK(ncclGroupStart());
  for (int r = 0; r < 2; r++) OK(ncclAllReduce(src[r], dst[r], 2, ncclFloat, ncclSum, parts[r], streams[r]));
  REFUSED(ncclGroupEnd(), ncclInvalidUsage, "at byte 32 of symmetric buffer");
  BOTH(ncclCommAbort(parts[r]));
  for (int r = 0; r < 2; r++) {
    OK(ncclMemFree(memory[r]));
    src[r] = usual[0][r], dst[r] = usual[1][r];
  }
}

static uint64_t stat_of(ncclCommMemStat_t stat) {
  uint64_t value;
  OK(ncclCommMemStats(pair[0], stat, &value));
  return value;
}

// Gives 0 without a real GPU.
static size_t free_memory(void) {
  size_t bytes = 0;
#ifdef ON_GPU
  size_t total;
  if (!on_stand_in()) CU(cuMemGetInfo, &bytes, &total);
#endif
  return bytes;
}

static void suspension(void) {
  uint64_t total = stat_of(ncclStatGpuMemTotal);
  EXPECT(stat_of(ncclStatGpuMemSuspend) > 0 && total == stat_of(ncclStatGpuMemPersist) + stat_of(ncclStatGpuMemSuspend), "the total is %lu", total);
  REFUSED(ncclCommMemStats(pair[0], 4, &total), ncclInvalidArgument, "4 is not");
  REFUSED(ncclCommSuspend(pair[0], 6), ncclInvalidArgument, "NCCL_SUSPEND_MEM");
  size_t before = free_memory();
  BOTH(ncclCommSuspend(pair[r], NCCL_SUSPEND_MEM));
  size_t after = free_memory();
  EXPECT(!before || after >= before + stat_of(ncclStatGpuMemSuspend), "the free memory went from %zu to %zu", before, after);
  EXPECT(stat_of(ncclStatGpuMemSuspended) == 1, "it is not suspended");
  REFUSED(ncclAllReduce(src[0], dst[0], 2, ncclFloat, ncclSum, ON(0)), ncclInvalidUsage, "ncclCommResume");
  BOTH(ncclCommResume(pair[r]));
  EXPECT(stat_of(ncclStatGpuMemSuspended) == 0, "it is still suspended");
  BOTH(ncclAllReduce(src[r], dst[r], 2, ncclFloat, ncclSum, ON(r)));
  expect("all-reduce after resuming", 11, 22, 11, 22);
}

int main(int argc, char **argv) {
  setlinebuf(stdout);
  if (argc != 2) return printf("usage: recent SECONDS\n"), 2;
  limit_time(atoi(argv[1]));
  int gpus[2];
  for (int r = 0; r < 2; r++) {
    gpus[r] = use_device(r), streams[r] = new_stream(), src[r] = allocate(8), dst[r] = allocate(8);
    upload(src[r], (float[]){r ? 10 : 1, r ? 20 : 2}, 8, streams[r]);
  }
  OK(ncclCommInitAll(pair, 2, gpus));
  configs();
#ifdef ON_GPU
  launch_events();
#endif
  properties();
  windows();
  suspension();
  for (int r = 0; r < 2; r++) OK(ncclCommDestroy(pair[r]));
  for (int r = 0; r < 2; r++) use_device(r), release(src[r]), release(dst[r]), destroy_stream(streams[r]);
  return failures > 0;
}
