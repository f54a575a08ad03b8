// The C half of lending a queue to the thread that waits for it. loan.go has the protocol.
#pragma once

#include "hostrt.h"

// Returns once the queue is its own thread's, and what borrowers did is visible. That thread calls it.
void hostrt_stand_by(hostrt_queue *queue);

// The calling thread's rounding, flushing and trapping of floats.
uint64_t hostrt_float_mode(void);
void hostrt_set_float_mode(uint64_t mode);

// The mode that kernels run in, whatever the program has set: to nearest, with subnormals, and no traps.
#if defined(__x86_64__)
enum { HOSTRT_IEEE = 0x1f80 };
#else
enum { HOSTRT_IEEE = 0 };
#endif
