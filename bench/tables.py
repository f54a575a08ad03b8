"""Turns results into tables of ratios, and holds them against goccl's targets."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from points import (
    GPU_SIZES,
    HOST_SIZES,
    KIB,
    LARGE,
    LAYER_BYTES,
    LAYER_RANKS,
    MIB,
    RANKS,
    TCP_SIZES,
    size_name,
    torch_sizes,
)
from results import Point, Results, Times

Lines = Iterator[str]


def grid(sizes: Iterable[int]) -> list[Point]:
    return [(ranks, size) for size in sizes for ranks in RANKS]


def ratios(above: Times, below: Times) -> Times:
    return {point: above[point] / below[point] for point in above if below.get(point)}


def table(title: str, columns: dict[str, Times]) -> Lines:
    yield f"\n== {title}"
    yield f"{'ranks':>5} {'size':>8}" + "".join(f"{name:>12}" for name in columns)
    for point in sorted({point for column in columns.values() for point in column}):
        cells = (f"{column[point]:12.2f}" if point in column else f"{'-':>12}" for column in columns.values())
        yield f"{point[0]:>5} {size_name(point[1]):>8}" + "".join(cells)


def verdict(value: float, least: float | None = None, most: float | None = None) -> str:
    met = (least is None or value >= least) and (most is None or value <= most)
    target = f">= {least:.3g}" if least is not None else f"<= {most:.3g}"
    return f"target {target}: {'met' if met else 'MISSED'}"


def summary(
    what: str,
    values: Times,
    points: Sequence[Point],
    combine: Callable[[list[float]], float],
    least: float | None = None,
    most: float | None = None,
) -> Lines:
    """Gives a verdict only if every one of the points was measured."""
    found = [values[point] for point in points if point in values]
    if not found:
        return
    value = combine(found)
    if len(found) < len(points):
        yield f"  {what}: {value:.3f} (only {len(found)} of {len(points)} points)"
    elif least is None and most is None:
        yield f"  {what}: {value:.3f}"
    else:
        yield f"  {what}: {value:.3f} ({verdict(value, least, most)})"


def against_torch(results: Results) -> Lines:
    ours, slower, theirs = results.goccl("processes"), results.goccl("processes", pick=max), results.peer("torch")
    if not ours and not theirs:
        return
    speedup = ratios(theirs, ours)
    columns = {"goccl": ours, "(slower)": slower, "PyTorch": theirs, "speed-up": speedup}
    yield from table(f"Processes, symmetric buffers, graph replay: {results.device('processes')}", columns)
    points = [(ranks, size) for ranks in RANKS for size in torch_sizes(ranks)]
    yield from summary("speed-up, geometric mean", speedup, points, geometric_mean, least=1.8)
    yield from summary("speed-up, least", speedup, points, min, least=1.2)
    yield from summary("with goccl's slower placement, geometric mean", ratios(theirs, slower), points, geometric_mean)
    yield from summary("with goccl's slower placement, least", ratios(theirs, slower), points, min)


def against_floor(results: Results) -> Lines:
    rate = results.figures("copy", "GB/s").get("copy rate")
    points = grid([LARGE])
    ours = {point: time for point, time in results.goccl("processes").items() if point in points}
    halves = {element: results.goccl("halves", element=element) for element in ("half", "bfloat16")}
    if not rate and not any(halves.values()):
        return
    floor = {(ranks, size): 2 * ranks * size / rate / 1e3 for ranks, size in points} if rate else {}
    share = ratios(floor, ours)
    columns = {"float": ours, "floor": floor, "floor/float": share, **halves}
    yield from table("The copy floor" + (f", at {rate:.0f} GB/s read and written" if rate else ""), columns)
    yield from summary("share of the floor, least", share, points, min, least=0.92)
    for element, times in halves.items():
        yield from summary(f"{element} / float, most", ratios(times, ours), points, max, most=1.1)


def against_recorded(results: Results) -> Lines:
    ours = results.goccl("threads")
    if not ours:
        return
    recorded = json.loads(Path(__file__).with_name("recorded.json").read_text())
    theirs = {
        (int(ranks), size): time
        for ranks, times in recorded["us"].items()
        for size, time in zip(recorded["bytes"], times, strict=True)
    }
    speedup, device = ratios(theirs, ours), results.device("threads")
    title = f"ACROSS RUNS. Ranks in one process: {device}, beside MSCCL++ as recorded on an {recorded['device']}"
    yield from table(title, {"goccl": ours, "MSCCL++": theirs, "speed-up": speedup})
    alike = recorded["device"] in device
    small = grid(size for size in GPU_SIZES if size <= 2 * MIB)
    yield from summary(
        "speed-up to 2 MiB, geometric mean", speedup, small, geometric_mean, least=1.2 if alike else None
    )
    yield from summary("goccl / MSCCL++, most", ratios(ours, theirs), grid(GPU_SIZES), max, most=1.1 if alike else None)
    if not alike:
        yield "  The devices differ, so there is no verdict."


def layer(results: Results) -> Lines:
    times = {memory: results.goccl("layer", memory, "bfloat16") for memory in ("ordinary", "symmetric")}
    if any(times.values()):
        yield from table("The tensor-parallel job, 128 x 8192 in bfloat16", times)
        cost = ratios(times["ordinary"], times["symmetric"])
        yield from summary("ordinary / symmetric", cost, [(LAYER_RANKS, LAYER_BYTES)], max, most=2)


def overhead(results: Results) -> Lines:
    times, allocations = results.figures("overhead", "us"), results.figures("overhead", "allocations")
    if not times:
        return
    bare = times.pop("bare launch")
    yield f"\n== The CPU's cost of an eager call. A bare launch takes {bare:.2f}"
    for name, time in times.items():
        extra, count = time - bare, allocations[name]
        yield f"  {name}: {extra:+.2f} ({verdict(extra, most=1)}), {count:.0f} allocations ({verdict(count, most=0)})"


def channels(results: Results) -> Lines:
    reports = [results.read(name) for name in ("pingpong", "put")]
    figures = [figure for report in reports if not report.get("error") for figure in report.get("figures", [])]
    if figures:
        yield f"\n== Channels between two processes: {results.device('pingpong')}"
    targets: dict[tuple[str, int, str], dict[str, float]] = {
        ("proxy", 0, "us a round trip"): {"most": 4.5},
        ("port channel", KIB, "us a round trip"): {"most": 20},
        ("proxy", 0, "million a second"): {"least": 1},
        ("idle communicator", 0, "% of a core"): {"most": 2},
    }
    for figure in figures:
        name, size, value, unit = (figure[field] for field in ("name", "bytes", "value", "unit"))
        target = targets.get((name.split(",")[0], size, unit))
        what = f"{name}, {size_name(size)}" if size else name
        yield f"  {what}: {value:.2f} {unit}" + (f" ({verdict(value, **target)})" if target else "")


def against_tuner(results: Results) -> Lines:
    for memory in ("symmetric", "ordinary"):
        built_in, tuned = results.choices(memory, "builtInUs"), results.choices(memory, "us")
        if tuned:
            cost = ratios(built_in, tuned)
            columns = {"built-in": built_in, "tuned": tuned, "ratio": cost}
            yield from table(f"The automatic choice and goccl tune's, {memory} memory", columns)
            yield from summary("built-in / tuned, most", cost, grid(GPU_SIZES), max, most=1.1)


QUEUED = "  goccl's calls were queued and Open MPI's were blocking, so there is no verdict."


def against_mpi(results: Results) -> Lines:
    ordinary, symmetric, theirs = results.goccl("host", "ordinary"), results.goccl("host"), results.peer("mpi-host")
    if not ordinary and not theirs:
        return
    staged, direct = ratios(theirs, ordinary), ratios(theirs, symmetric)
    columns = {"Open MPI": theirs, "slices": ordinary, "speed-up": staged, "symmetric": symmetric, " speed-up": direct}
    yield from table(f"Processes on the host, shared memory: {results.device('host')}", columns)
    if not results.blocking("host"):
        yield QUEUED
        return
    for ranks in RANKS:  # one by one, since a small machine cannot run them all
        points = [(ranks, size) for size in HOST_SIZES]
        for memory, speedup in (("slices", staged), ("symmetric", direct)):
            what = f"{ranks} ranks, {memory}, blocking calls' speed-up"
            yield from summary(f"{what}, least", speedup, points, min, least=1)
            yield from summary(f"{what}, geometric mean", speedup, points, geometric_mean, least=2)


def against_mpi_over_tcp(results: Results) -> Lines:
    ours, theirs = results.goccl("tcp", "ordinary"), results.peer("mpi-tcp")
    if not ours and not theirs:
        return
    speedup = ratios(theirs, ours)
    yield from table("Processes on the host, TCP", {"Open MPI": theirs, "goccl": ours, "speed-up": speedup})
    if results.blocking("tcp"):
        yield from summary("blocking calls' speed-up, least", speedup, grid(TCP_SIZES), min, least=1)
    else:
        yield QUEUED


def report(results: Results) -> Lines:
    yield "Unless a table says otherwise, times are microseconds a call, the better of in place and out of place."
    if len(runs := results.runs()) > 1:
        yield f"ACROSS RUNS: this folder holds parts of {len(runs)} runs, so its ratios are not side by side."
    for section in (
        against_mpi,
        against_mpi_over_tcp,
        against_tuner,
        against_recorded,
        channels,
        overhead,
        layer,
        against_floor,
        against_torch,
    ):
        yield from section(results)
