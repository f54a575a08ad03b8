"""What one rank of the PyTorch checks needs, beside what it gets from the harness."""

import torch
import torch.distributed as dist
from harness import (
    MEETING,
    ON_GPU,
    RANK,
    RANKS,
    SIZE,
    Runner,
    await_file,
    failures,
    require,
    say,
)

__all__ = ["DEVICE", "MEETING", "ON_GPU", "RANK", "RANKS", "RUNNER", "SIZE", "await_file", "expect", "expect_close", "failures", "join", "require", "run", "say"]

DEVICE = torch.device("cuda", RANK % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
RUNNER = Runner(torch.cuda.synchronize, dist.distributed_c10d._abort_process_group)
run = RUNNER.run


def expect(what: str, got: torch.Tensor, want: torch.Tensor) -> None:
    got, want = got.cpu(), want.cpu()
    if not torch.equal(got, want):
        wrong = (got != want).flatten().nonzero().flatten()
        at = wrong[:4]
        require(f"{what}: {len(wrong)} of {got.numel()} wrong; at {at} {got.flatten()[at]}, not {want.flatten()[at]}", False)


def expect_close(what: str, got: torch.Tensor, want: torch.Tensor) -> None:
    """Allows for sums of float32 in another order, which differ by about 1e-6 of the largest value."""
    got, want = got.detach().cpu(), want.detach().cpu()
    gap = ((got - want).abs().max() / want.abs().max()).item()
    require(f"{what} is off by {gap:.1e} of its largest value", gap < 1e-3)


def join(eager: bool) -> None:
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    device = DEVICE if eager and ON_GPU else None
    dist.init_process_group("nccl" if ON_GPU else "gloo", f"file://{MEETING}/store", rank=RANK, world_size=SIZE, device_id=device)
