"""Time PyTorch's symmetric-memory all-reduce with all ranks sharing one GPU.

usage: with-mps.sh python3 torch_symm.py RANKS BYTES...
Prints lines of: ranks, bytes, kernel, microseconds a call (float32 sum, graph replay,
slowest rank, median of the replays).
"""

# mypy: disable-error-code="import-not-found"
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm
import torch.multiprocessing as mp

REPLAYS = 9
# With 8 ranks on one GPU the next sizes tried (256 KiB, 16 MiB) never finished.
LARGEST_WITH_8_RANKS = {"one-shot": 32 << 10, "two-shot": 2 << 20}


def microseconds(call: Callable[[], object], calls: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    times: list[float] = []
    for _ in range(REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        dist.barrier()
        graph.replay()  # lines the ranks up on the device, so that launch skew is not timed
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        slowest = torch.tensor(start.elapsed_time(end) * 1e3 / calls)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        times.append(slowest.item())
    return statistics.median(times)


def rank_main(rank: int, ranks: int, sizes: list[int], store: str) -> None:
    torch.cuda.set_device(0)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    group = dist.group.WORLD.group_name
    ops = torch.ops.symm_mem
    for size in sizes:
        data = symm.empty(size // 4, dtype=torch.float32, device="cuda:0")
        symm.rendezvous(data, group)
        out = torch.empty_like(data)
        pattern = torch.arange(size // 4, device="cuda:0") % 97
        want = (pattern * ranks + ranks * (ranks - 1) // 2).float()
        kernels = {
            "one-shot": partial(ops.one_shot_all_reduce_out, data, "sum", group, out),
            "two-shot": partial(ops.two_shot_all_reduce_, data, "sum", group),
        }
        for name, call in kernels.items():
            if ranks > 4 and size > LARGEST_WITH_8_RANKS[name]:
                continue
            data.copy_(pattern + rank)
            assert torch.equal(call(), want)
            time = microseconds(call, 200 if size <= 2 << 20 else 10)
            if rank == 0:
                print(f"{ranks} {size} {name} {time:.2f}", flush=True)
        del kernels, call  # so that the buffer is freed before the next rendezvous, while no peer's kernel waits
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    count = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(rank_main, (count, [int(s) for s in sys.argv[2:]], f"{folder}/store"), nprocs=count)
