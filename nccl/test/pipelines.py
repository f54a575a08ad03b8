"""PyTorch's pipeline schedules, and the batched transfers that they are made of."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from rank import DEVICE, RANK, RANKS, SIZE, expect, expect_close
from torch.distributed.pipelining import (
    PipelineStage,
    Schedule1F1B,
    ScheduleInterleaved1F1B,
)
from torch.nn.functional import mse_loss
from training import new_model

MICROBATCHES, ROWS, WIDTH = 8, 128, 512  # a microbatch is 256 KiB


def message(sender: int, receiver: int, turn: int, count: int) -> torch.Tensor:
    return torch.arange(count, dtype=torch.int32) * 100 + (turn * SIZE + sender) * SIZE + receiver


def batch_isend_irecv() -> None:
    """Each batch has three messages each way with every peer, which only their order tells apart."""
    for counts in ((1, 1, 1001), (1_000_001, 3, 70_001)):
        ops, received = [], {}
        for turn, count in enumerate(counts):
            for peer in (peer for peer in RANKS if peer != RANK):
                received[peer, turn] = torch.full((count,), -1, dtype=torch.int32).to(DEVICE)
                ops.append(dist.P2POp(dist.isend, message(RANK, peer, turn, count).to(DEVICE), peer))
                ops.append(dist.P2POp(dist.irecv, received[peer, turn], peer))
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        for (peer, turn), got in received.items():
            expect(f"message {turn} of {counts} from {peer}", got, message(peer, RANK, turn, counts[turn]))


def pipeline(stages_a_rank: int, new_schedule: Callable[[list[PipelineStage]], Any]) -> None:
    """Deals out a block to each stage, and compares two steps' losses and gradients with one process's."""
    reference = new_model((stages_a_rank * SIZE, WIDTH, 64))
    blocks = {k: copy.deepcopy(reference[k]) for k in range(RANK, len(reference), SIZE)}
    schedule = new_schedule([PipelineStage(block, k, len(reference), DEVICE) for k, block in blocks.items()])
    for step in range(2):
        x, y = torch.randn(2, MICROBATCHES * ROWS, WIDTH, generator=torch.Generator().manual_seed(step)).to(DEVICE)
        losses: list[torch.Tensor] = []
        for module in (reference, *blocks.values()):
            module.zero_grad()
        if RANK == SIZE - 1:
            schedule.step(target=y, losses=losses)
        else:
            schedule.step(*([x] if RANK == 0 else []))
        loss = mse_loss(reference(x), y)
        loss.backward()
        if RANK == SIZE - 1:
            expect_close(f"the loss of step {step}", torch.stack(losses).mean(), loss)
        for k, block in blocks.items():
            for (name, got), want in zip(block.named_parameters(), reference[k].parameters(), strict=True):
                expect_close(f"the gradient of {k}.{name} in step {step}", got.grad, want.grad)


def pipeline_1f1b() -> None:
    pipeline(1, lambda stages: Schedule1F1B(stages[0], MICROBATCHES, loss_fn=mse_loss))


def pipeline_interleaved() -> None:
    pipeline(2, lambda stages: ScheduleInterleaved1F1B(stages, MICROBATCHES, loss_fn=mse_loss))
