"""Reductions that PyTorch offers only on NCCL: premultiplied, of 8-bit floats, and in NCCL's own memory."""

import functools
import subprocess
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import training
from rank import DEVICE, MEETING, RANK, RANKS, SIZE, expect, require, say
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule

COUNTS = (1001, 500_001)  # of each rank's share


def inputs(count: int, seed: int) -> torch.Tensor:
    """Returns a row for each rank, on the CPU. Any sum of four of -2 to 2 is exact, even in e5m2."""
    return torch.randint(-2, 3, (SIZE, SIZE * count), generator=torch.Generator().manual_seed(seed)).float()


def reduce_both_ways(what: str, mine: torch.Tensor, op: Any, want: torch.Tensor) -> None:
    share = mine.new_empty(len(mine) // SIZE)
    dist.reduce_scatter_tensor(share, mine, op)
    dist.all_reduce(mine, op)
    what = f"{what} of {len(mine)} {mine.dtype}"
    expect(f"{what}, scattered", share.cpu().float(), want.chunk(SIZE)[RANK])
    expect(what, mine.cpu().float(), want)


def premultiplied() -> None:
    """Leaves out bfloat16, for which PyTorch hands NCCL a float32 scalar."""
    scalars = torch.tensor([0.5, -1.5, 2.0, 3.0])
    for seed, count in enumerate(COUNTS):
        x = inputs(count, seed)
        want = (x * scalars[:, None]).sum(0)
        for dtype in (torch.float32, torch.float16):
            on_device = scalars[RANK : RANK + 1].to(DEVICE, dtype)
            for what, scalar in (("host", scalars[RANK].item()), ("tensor", on_device)):
                mine = x[RANK].to(DEVICE, dtype, copy=True)
                reduce_both_ways(f"the sum with a {what} scalar", mine, dist._make_nccl_premul_sum(scalar), want)


def float8() -> None:
    for seed, count in enumerate(COUNTS):
        x = inputs(count, seed)
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            reduce_both_ways("the sum", x[RANK].to(dtype).to(DEVICE), dist.ReduceOp.SUM, x.sum(0))


def fsdp_divide() -> None:
    """FSDP2 premultiplies if gradients are float32, and their factor is not the number of ranks."""
    factor, ops, reduce_scatter = 10.0, [], dist.reduce_scatter_tensor

    def watched(*args: Any, op: Any, **others: Any) -> Any:
        ops.append(getattr(op, "op", op))
        return reduce_scatter(*args, op=op, **others)

    def make_up_for_factor(module: torch.nn.Module, args: object, output: torch.Tensor) -> None:
        output.register_hook(lambda gradient: gradient * (factor / SIZE))  # so the result is the reference's mean

    model = training.sharded(init_device_mesh(DEVICE.type, (SIZE,)))
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.set_gradient_divide_factor(factor)
    model.register_forward_hook(make_up_for_factor)
    with mock.patch.object(dist, "reduce_scatter_tensor", watched):
        training.train(model, training.SMALL, [RANK])
    require(f"FSDP reduced with {ops}", bool(ops) and all(op == dist.ReduceOp.PREMUL_SUM for op in ops))
    training.compare(model, training.SMALL, RANKS)


@functools.cache  # it must outlive its pools
def allocator() -> Any:
    """PyTorch withholds the backend's allocator from a GPU with no multicast. Ours makes the same calls."""
    try:
        return dist.group.WORLD._get_backend(DEVICE).mem_allocator
    except RuntimeError as error:
        say(f"using allocator.c: {error}")
    library = MEETING / f"allocator{RANK}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("allocator.c")], check=True)
    return torch.cuda.memory.CUDAPluggableAllocator(str(library), "pool_allocate", "pool_free").allocator()


def memory_pool() -> None:
    """The pool's segments come from ncclMemAlloc, and become symmetric windows."""
    backend = dist.group.WORLD._get_backend(DEVICE)
    pool = torch.cuda.MemPool(allocator())
    with torch.cuda.use_mem_pool(pool):
        tensors = [torch.empty(SIZE * count, device=DEVICE) for count in COUNTS]
    segments = [range(segment["address"], segment["address"] + segment["total_size"]) for segment in pool.snapshot()]
    require("a tensor is outside the pool", all(any(x.data_ptr() in segment for segment in segments) for x in tensors))
    backend.register_mem_pool(pool, symm=True)
    for seed in range(2):
        for k, count in enumerate(COUNTS):
            x = inputs(count, seed)
            dist.all_reduce(tensors[k].copy_(x[RANK]))
            expect(f"the sum of {SIZE * count} in the pool", tensors[k], x.sum(0))
    torch.cuda.synchronize()
    backend.deregister_mem_pool(pool)
    tensors.clear()  # they must go before their pool
