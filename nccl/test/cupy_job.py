"""One rank of a CuPy job that jobs.py starts. Usage: cupy_job.py START_FILE CHECK...

cupyx.distributed makes its calls through cupy.cuda.nccl. Arrays are only copied, so CuPy compiles nothing.
"""

import ctypes
import os
import signal
import sys
from typing import Any

import cupy
import cupyx.distributed
import numpy as np
from arrays import COUNTS, expect, inputs
from harness import LOOPBACK, RANK, SIZE, Runner, shared_port

ROOT = 2
PR_SET_PDEATHSIG = 1

comm: Any = None


def init() -> None:
    global comm
    # Rank 0 forks a server for the meeting, which would outlive a failure.
    prctl = ctypes.CDLL(None).prctl
    os.register_at_fork(after_in_child=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL)))
    cupy.cuda.Device(RANK % cupy.cuda.runtime.getDeviceCount()).use()
    comm = cupyx.distributed.init_process_group(SIZE, RANK, host=LOOPBACK, port=shared_port())
    comm.stop()  # that server


def shutdown() -> None:
    comm._comm.destroy()


def blank(like: np.ndarray) -> Any:
    return cupy.asarray(np.full(like.shape, -77, like.dtype))


def compare(call: str, mine: np.ndarray, want: np.ndarray, *args: object, applies: bool = True) -> None:
    """Makes a call that takes an input and an output. If it does not apply to this rank, the output must stay blank."""
    x, y = cupy.asarray(mine), blank(want)
    getattr(comm, call)(x, y, *args)
    expect(f"{call}{args} of {mine.size} {mine.dtype}", y.get(), want if applies else np.full_like(want, -77))


def reductions() -> None:
    for count in COUNTS:
        for dtype, op in (("float32", "sum"), ("float64", "prod"), ("float16", "max"), ("int64", "min")):
            x = inputs(count, dtype)
            want = getattr(x, op)(0)
            compare("all_reduce", x[RANK], want, op)
            compare("reduce_scatter", x[RANK], want[RANK], count, op)
            compare("reduce", x[RANK], want, ROOT, op, applies=RANK == ROOT)


def copies() -> None:
    for count in COUNTS:
        x = inputs(count)
        compare("all_gather", x[RANK, 0], x[:, 0], count)
        compare("all_to_all", x[RANK], x[:, RANK])
        compare("scatter", x[RANK], x[ROOT, RANK], ROOT)
        compare("gather", x[RANK, 0], x[:, 0], ROOT, applies=RANK == ROOT)
        y = cupy.asarray(x[RANK])
        comm.broadcast(y, ROOT)
        expect(f"broadcast of {y.size}", y.get(), x[ROOT])


def send_recv() -> None:
    """Runs on a stream of its own, where the other checks use the default one."""
    with cupy.cuda.Stream(non_blocking=True):
        for count in COUNTS:
            x = inputs(count)
            compare("send_recv", x[RANK], x[RANK ^ 2], RANK ^ 2)
            mine, got = cupy.asarray(x[RANK]), blank(x[RANK])
            for sending in (RANK % 2 == 0, RANK % 2 == 1):
                if sending:
                    comm.send(mine, (RANK + 1) % SIZE)
                else:
                    comm.recv(got, (RANK - 1) % SIZE)
            expect(f"recv of {got.size}", got.get(), x[RANK - 1])


if __name__ == "__main__":
    runner = Runner(cupy.cuda.runtime.deviceSynchronize, lambda: comm._comm.abort())
    sys.exit(runner.run_job(sys.argv[1], [init, *(globals()[name] for name in sys.argv[2:]), shutdown]))
