"""Collectives among the kernels that torch.compile generates."""

import torch
import torch._inductor.compile_fx  # which the first call would import, against the clock
import torch._inductor.config
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from rank import DEVICE, RANK, SIZE, expect

COUNT = 4096  # of each rank's share


def exchange(x: torch.Tensor) -> torch.Tensor:
    group = dist.group.WORLD
    total = x * 2
    dist.all_reduce(total)  # which the compiler turns into a functional collective
    share = functional.reduce_scatter_tensor(total + x, "max", 0, group)
    swapped = functional.all_to_all_single(x, None, None, group)
    return functional.all_gather_tensor(share, 0, group) * 3 + swapped


def torch_compile() -> None:
    torch._inductor.config.compile_threads = 1  # or each rank starts a process for every core
    function = torch.compile(exchange, fullgraph=True)
    for seed in range(3):
        x = torch.randint(-100, 100, (SIZE, SIZE * COUNT), generator=torch.Generator().manual_seed(seed)).float()
        want = (2 * x.sum(0) + x.amax(0)) * 3 + x.view(SIZE, SIZE, COUNT)[:, RANK].flatten()
        expect(f"call {seed}", function(x[RANK].to(DEVICE, copy=True)), want)
