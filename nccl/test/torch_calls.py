"""One rank of the checks of each call in PyTorch's distributed package. gpu.sh starts it."""

import argparse
import sys
import time

import torch
import torch.distributed as dist
from rank import (
    DEVICE,
    MEETING,
    ON_GPU,
    RANK,
    RANKS,
    SIZE,
    expect,
    failures,
    join,
    require,
    run,
    say,
)
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

ROOT, NEXT, PREVIOUS = SIZE - 1, (RANK + 1) % SIZE, (RANK - 1) % SIZE
COUNTS = (1, 1025, 3_000_001)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--eager", action="store_true", help="connect at once, and split for subgroups")
parser.add_argument("--brief", action="store_true", help="few checks, and an exit without destroy_process_group")
options = parser.parse_args()
kept: list[object] = []


def data(rank: int, count: int, salt: int = 0) -> torch.Tensor:
    """Returns a rank's input: small whole numbers, whose sums are exact."""
    return ((torch.arange(count, device=DEVICE) * (2 * rank + 1) + 3 * rank + salt) % 11 - 4).float()


def everyone(count: int, salt: int = 0) -> torch.Tensor:
    return torch.stack([data(rank, count, salt) for rank in RANKS])


def blank(*shape: int) -> torch.Tensor:
    return torch.full(shape, -77.0, device=DEVICE)


def all_reduce() -> None:
    for count in (0, *COUNTS):
        x = data(RANK, count)
        dist.all_reduce(x)
        expect(f"all_reduce of {count}", x, everyone(count).sum(0))
    xs = [data(RANK, 1025, salt) for salt in range(20)]
    works = [dist.all_reduce(x, async_op=salt % 3 > 0) for salt, x in enumerate(xs)]  # on two streams
    for salt, (x, work) in enumerate(zip(xs, works)):
        if work:
            work.wait()
        expect(f"all_reduce {salt} of many", x, everyone(1025, salt).sum(0))


def types_and_ops() -> None:
    inputs = everyone(100)
    cases = [
        (torch.bfloat16, dist.ReduceOp.SUM, inputs.sum(0)),
        (torch.int64, dist.ReduceOp.MIN, inputs.amin(0)),
        (torch.bool, dist.ReduceOp.SUM, inputs.bool().any(0)),
    ]
    if ON_GPU:
        cases.append((torch.float16, dist.ReduceOp.AVG, inputs.sum(0) / SIZE))
    for dtype, op, want in cases:
        x = inputs[RANK].to(dtype, copy=True)
        dist.all_reduce(x, op)
        expect(f"{op} of {dtype}", x, want.to(dtype))
    for dtype in (torch.bool, torch.float8_e4m3fn) if ON_GPU else (torch.bool,):
        x = inputs[RANK].to(dtype)
        dist.broadcast(x, ROOT)
        expect(f"broadcast of {dtype}", x.float(), inputs[ROOT].to(dtype).float())


def all_gather() -> None:
    for count in COUNTS:
        whole, parts = blank(SIZE * count), [blank(count) for _ in RANKS]
        dist.all_gather_into_tensor(whole, data(RANK, count))
        dist.all_gather(parts, data(RANK, count))
        expect(f"all_gather_into_tensor of {count}", whole, everyone(count).flatten())
        expect(f"all_gather of {count}", torch.stack(parts), everyone(count))
    objects: list[object] = [None] * SIZE
    dist.all_gather_object(objects, "x" * RANK)
    require(f"all_gather_object gave {objects}", objects == ["x" * rank for rank in RANKS])


def reduce_scatter() -> None:
    for count in COUNTS:
        share = blank(count)
        dist.reduce_scatter_tensor(share, data(RANK, SIZE * count))
        expect(f"reduce_scatter of {count}", share, everyone(SIZE * count).sum(0).chunk(SIZE)[RANK])


def broadcast_and_reduce() -> None:
    for count in COUNTS:
        x, y = data(RANK, count), data(RANK, count)
        dist.broadcast(x, ROOT)
        dist.reduce(y, ROOT)
        expect(f"broadcast of {count}", x, data(ROOT, count))
        if RANK == ROOT or ON_GPU:  # gloo writes to every rank's
            expect(f"reduce of {count}", y, everyone(count).sum(0) if RANK == ROOT else data(RANK, count))


def all_to_all() -> None:
    for count in COUNTS:
        x = blank(SIZE * count)
        dist.all_to_all_single(x, data(RANK, SIZE * count))
        expect(f"all_to_all of {count}", x, everyone(SIZE * count).view(SIZE, SIZE, count)[:, RANK].flatten())
    counts = [(RANK + peer) % 3 * 1001 for peer in RANKS]  # some are 0
    x = blank(sum(counts))
    dist.all_to_all_single(x, torch.cat([data(RANK, counts[peer], peer) for peer in RANKS]), counts, counts)
    expect("uneven all_to_all", x, torch.cat([data(peer, counts[peer], RANK) for peer in RANKS]))


def gather_and_scatter() -> None:
    parts, x = [blank(1025) for _ in RANKS], blank(1025)
    dist.gather(data(RANK, 1025), parts if RANK == ROOT else None, ROOT)
    dist.scatter(x, [part + 1 for part in parts] if RANK == ROOT else None, ROOT)
    expect("gather, then scatter", x, data(RANK, 1025) + 1)


def send_and_recv() -> None:
    for count in COUNTS:
        x, y = blank(count), blank(count)
        for sending in (RANK % 2 == 0, RANK % 2 == 1):
            if sending:
                dist.send(data(RANK, count), NEXT)
            else:
                dist.recv(x, PREVIOUS)
        ring = [dist.P2POp(dist.isend, data(RANK, count, 1), NEXT), dist.P2POp(dist.irecv, y, PREVIOUS)]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        expect(f"recv of {count}", x, data(PREVIOUS, count))
        expect(f"batched recv of {count}", y, data(PREVIOUS, count, 1))


def barrier() -> None:
    mark = MEETING / "late"
    if RANK == ROOT:
        time.sleep(0.3)
        mark.touch()
    dist.barrier()
    require("the barrier let a rank through before the last had come", mark.exists())


def subgroup() -> None:
    members = list(RANKS[1:]) if SIZE > 2 else [0, 1]
    groups = [(members, dist.new_group(members))]
    if options.eager:
        halves = [list(RANKS[0::2]), list(RANKS[1::2])]
        groups.append((halves[RANK % 2], dist.split_group(split_ranks=halves)))
    for ranks, group in groups:
        if RANK in ranks:
            x = data(RANK, 1025)
            dist.all_reduce(x, group=group)
            expect(f"all_reduce among {ranks}", x, everyone(1025)[ranks].sum(0))


def train(device: torch.device, group: dist.ProcessGroup | None) -> torch.Tensor:
    torch.manual_seed(RANK)  # so the first weights must be broadcast, and each rank has its own data
    layers = [torch.nn.Linear(32, 512), torch.nn.Tanh(), torch.nn.Linear(512, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1)]
    model = DistributedDataParallel(torch.nn.Sequential(*layers).to(device), process_group=group, bucket_cap_mb=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    losses = []
    for _ in range(50):
        x = torch.randn(64, 32).to(device)
        loss = torch.nn.functional.mse_loss(model(x), x[:, :1] - x[:, 1:2].sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def data_parallel() -> None:
    ours, gloos = train(DEVICE, None), train(torch.device("cpu"), dist.new_group(backend="gloo"))
    gap = ((ours - gloos).abs() / gloos).max().item()
    say(f"loss {ours[0]:.6f} to {ours[-1]:.6f}; with gloo {gloos[0]:.6f} to {gloos[-1]:.6f}; largest relative gap {gap:.1e}")
    require("the losses are not gloo's", gap < 1e-4)
    require("the model did not learn", bool(ours[-1] < ours[0] / 2))


def forked_loader() -> None:
    rows = torch.arange(32.0).view(8, 4)
    loader = DataLoader(TensorDataset(rows + RANK), batch_size=2, num_workers=2, multiprocessing_context="fork", persistent_workers=True)
    kept.append(loader)  # its workers hold copies of our sockets until after the shutdown
    for epoch in range(2):
        sums = []
        for (batch,) in loader:
            sums.append(batch.to(DEVICE))
            dist.all_reduce(sums[-1])
        expect(f"epoch {epoch}", torch.cat(sums), rows * SIZE + sum(RANKS))


def graph() -> None:
    x, side, whole, got = blank(1025), blank(1025), blank(SIZE * 1025), blank(1025)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        y = x * 2
        work = dist.all_reduce(side, async_op=True)  # still under way on another stream
        dist.all_reduce(y)
        dist.all_gather_into_tensor(whole, x)
        work.wait()
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, x, NEXT), dist.P2POp(dist.irecv, got, PREVIOUS)]):
            work.wait()
    for salt in range(3):
        inputs = everyone(1025, salt)
        x.copy_(inputs[RANK])
        side.copy_(inputs[RANK])
        captured.replay()
        dist.all_reduce(x)
        for name, result, want in [
            ("all_reduce", y, 2 * inputs.sum(0)),
            ("asynchronous all_reduce", side, inputs.sum(0)),
            ("all_gather", whole, inputs.flatten()),
            ("recv", got, inputs[PREVIOUS]),
            ("eager all_reduce after it", x, inputs.sum(0)),
        ]:
            expect(f"replay {salt}: {name}", result, want)


def first_call_in_graph() -> None:
    x = blank(1025).double()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        dist.all_reduce(x, dist.ReduceOp.MAX)
    for salt in range(3):
        x.copy_(data(RANK, 1025, salt))
        captured.replay()
        expect(f"replay {salt}", x, everyone(1025, salt).amax(0).double())


def premultiplied_sum() -> None:
    factors = torch.tensor([[0.5 * (rank + 1)] for rank in RANKS], device=DEVICE)
    for dtype in (torch.float32, torch.float16):
        want = (everyone(SIZE * 1025) * factors).sum(0).to(dtype)
        for factor in (factors[RANK].item(), factors[RANK].to(dtype)):
            what, op = f"premultiplied by {factor!r} in {dtype}", dist._make_nccl_premul_sum(factor)
            x, share = data(RANK, SIZE * 1025).to(dtype), blank(1025).to(dtype)
            dist.reduce_scatter_tensor(share, x, op)
            expect(f"reduce_scatter {what}", share, want.chunk(SIZE)[RANK])
            dist.all_reduce(x, op)
            expect(f"all_reduce {what}", x, want)


def init() -> None:
    join(options.eager)


def shutdown() -> None:
    dist.destroy_process_group()


def main() -> int:
    if options.brief:
        checks = [init, all_reduce, send_and_recv, *([premultiplied_sum] if ON_GPU else []), barrier]
    else:
        checks = [init, all_reduce, types_and_ops, all_gather, reduce_scatter, broadcast_and_reduce, barrier, data_parallel]
        checks += [forked_loader, all_to_all, gather_and_scatter, send_and_recv, subgroup]
        checks += [*([premultiplied_sum, first_call_in_graph, graph] if ON_GPU else []), shutdown]
    for check in checks:
        run(check)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
