// The C front: NCCL's functions, each of which describes its call to the Go part.
#ifndef GOCCL_NCCL_FRONT_H
#define GOCCL_NCCL_FRONT_H

#include "../call.h"

// A test includes the real headers first, so that the compiler compares each function with them.
#ifndef NCCL_H_
typedef unsigned ncclResult_t, ncclDataType_t, ncclRedOp_t, ncclScalarResidence_t;
typedef struct { char bytes[128]; } ncclUniqueId;
typedef struct opaque *ncclComm_t, *ncclWindow_t, *cudaStream_t;
typedef struct opaque ncclConfig_t, ncclSimInfo_t, ncclWaitSignalDesc_t;
typedef struct opaque ncclCollConfig_t, ncclEncryptionConfig_t;
typedef unsigned ncclCommMemStat_t;
#endif

#ifndef _NCCL_DEVICE_HOST_H_
typedef unsigned ncclCftTeamMode_t;
typedef struct { int size, rank, stride; } ncclTeam_t;
typedef struct { void *base; } ncclMultimemHandle_t;
typedef struct opaque ncclCommProperties_t, ncclDevComm_t, ncclDevCommRequirements_t, ncclDevResourceRequirements_t;
typedef struct opaque ncclLsaBarrierHandle_t, ncclGinBarrierHandle_t, ncclLLA2AHandle_t;
#endif

#define EXPORTED __attribute__((visibility("default")))

// Begins a function's definition, and gives it the second name that profilers call.
#define API(type, name, ...)                                        \
  EXPORTED type name(__VA_ARGS__);                                  \
  EXPORTED type p##name(__VA_ARGS__) __attribute__((alias(#name))); \
  type name(__VA_ARGS__)

// Builds the description of a call, named after the enclosing NCCL function.
#define CALL(what, on, ...) (&(struct goccl_call){.name = __func__, .kind = what, .comm = (uintptr_t)(on), __VA_ARGS__})

// Sets the text that ncclGetLastError gives, and returns result.
int fail(int result, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Fails a function that goccl does not implement.
int refuse(const char *name, const char *cure);

// Defines a function that goccl does not implement, so that programs which import it still load.
#define REFUSE(name, cure, ...) \
  API(ncclResult_t, name, __VA_ARGS__) { return refuse(#name, cure); }

// The start of a structure that grows from one version of NCCL to the next.
struct versioned {
  size_t size;
  unsigned magic, version;
};

// Copies as much of theirs, which may be null, as both have. The rest of ours stays as it is.
int read_versioned(const char *name, const char *initializer, const void *theirs, void *ours, size_t size);

// Hands calls to the Go part, loading it if need be.
int run(const struct goccl_call *calls, size_t count);

// Reports whether a call has needed the Go part yet.
int loaded(void);

// Reports whether the Go part was loaded in a process that this one was forked from.
int forked(void);

// Makes the process close its communicators when it exits.
void close_at_exit(void);

// Copies into a reduction what its op stands for, since the op may be destroyed before its group ends.
struct goccl_call *with_scalar(struct goccl_call *call);

// Runs a call now, or at the end of this thread's group.
int submit(const struct goccl_call *call);
void group_start(void);
int group_end(const char *name);

// Keeps this thread's group, if there is one, from running. Returns result.
int cancel_group(int result);

#endif
