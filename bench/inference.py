#!/usr/bin/env python3
"""Times the collectives for inference beside FlashInfer's and DeepEP's recorded figures, with the ranks in one process.

    go build -o build/goccl ./cmd/goccl
    bench/inference.py build/goccl
    bench/inference.py build/goccl --sweep rmsnorm:depth=2,8 experts:threads=512 --before build/goccl.old

The default tunings run first. What has not run when the time is up is left out.
"""

import argparse
import json
import re
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from points import RANKS
from results import PLACEMENTS, BadResultError, Results
from runner import GRACE_SECONDS, Runner

RECORDED = json.loads(Path(__file__).with_name("recorded_inference.json").read_text())
# For each command of goccl bench: the hidden size, the calls to time for each number of tokens, and its other flags.
COMMANDS = {
    "rmsnorm": (8192, {1: 200, 16: 200, 128: 100, 1024: 20}, ""),
    "experts": (7168, {1: 200, 128: 100, 4096: 10}, "--experts 256 --topk 8"),
}
# For each call: its command, its peer, and the target for the geometric mean of the speed-up.
CALLS = {"norm": ("rmsnorm", "FlashInfer", 1.4), "dispatch": ("experts", "DeepEP", 2), "combine": ("experts", "DeepEP", 2)}
FLOOR_TOKENS, FLOOR_TARGET = 4096, 0.7
QUANTIZED_TARGETS = {"int8": 1.6, "int4": 2.5}
DEFAULT = "goccl"


@dataclass(frozen=True)
class Variant:
    """One way to run a command."""

    command: str
    label: str = DEFAULT
    flags: str = ""
    program: Path | None = None

    def step(self, ranks: int) -> str:
        return f"{self.command}-{self.label}-{ranks}"


ORDINARY = Variant("experts", "ordinary", "-R 0")


def sweep(text: str) -> list[Variant]:
    match = re.fullmatch(r"(rmsnorm:(?:blocks|depth)|experts:(?:blocks|depth|threads))=(\d+(?:,\d+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not as in rmsnorm:depth=2,8; both have blocks and depth, and experts has threads")
    command, flag = match[1].split(":")
    return [Variant(command, f"{flag}={value}", f"--{flag} {value}") for value in match[2].split(",")]


def measure(runner: Runner, args: argparse.Namespace, variants: Sequence[Variant]) -> None:
    def line(flags: str, program: Path | None = None) -> list[object]:
        return [(program or args.program).resolve(), "bench", *flags.split(), "--device", args.device]

    def step(name: str, flags: str, program: Path | None = None) -> None:
        runner.step(name, [*line(flags, program), "--json", runner.result(name)])

    def model(v: Variant) -> None:
        hidden, calls, flags = COMMANDS[v.command]
        tokens = ",".join(f"{n}:{1 if args.quick else times}" for n, times in calls.items())
        shape = f"--hidden {32 if args.quick else hidden} --tokens {tokens} -G {1 if args.quick else 9}"
        for ranks in args.ranks:
            step(v.step(ranks), f"{v.command} -g {ranks} {shape} {flags} {v.flags}", v.program)

    # These only fill the cache of kernels, all at once, and may fail.
    quantized, once = "-g 4 --ranks-per-node 1 --net tcp -d bfloat16 --quantize none,int8,int4", "-n 1 -w 0 -c 0 --samples 1"
    builds = {(v.command, v.program, ranks) for v in variants for ranks in args.ranks}
    warm = [line(f"{command} -g {ranks} --tokens 1 {once}", program) for command, program, ranks in builds]
    runner.together("warm-up", [*warm, line(f"{quantized} --sizes 1M {once}")], 45)

    step("copy", f"copy --sizes {'1M' if args.quick else '1G'}")
    step("quantized", f"{quantized} --sizes {'64K:1' if args.quick else '32M:5'} -w 3 --samples 5")
    for v in variants:
        model(v)


def times(results: Results, step: str) -> dict[str, float]:
    """Returns each call's time out of place. One that was wrong or unchecked has none."""
    rows = results.read(step).get("rows", [])
    return {row.get("call", "none"): row["outOfPlace"]["us"] for row in rows if all(row[p]["wrong"] == 0 for p in PLACEMENTS)}


def times_of(results: Results, v: Variant, call: str, ranks: int) -> dict[int, float]:
    """Returns a call's times by the number of tokens."""
    matches = ((re.fullmatch(rf"a {call} of (\d+) tokens?", name), us) for name, us in times(results, v.step(ranks)).items())
    return {int(match[1]): us for match, us in matches if match}


def verdict(what: str, values: Sequence[float], points: int, target: float, mean: bool = False) -> None:
    if not values:
        print(f"{what}: not measured")
        return
    value = statistics.geometric_mean(values) if mean else min(values)
    outcome = f"target >= {target:g}: {'met' if value >= target else 'MISSED'}"
    print(f"{what}: {value:.3f} ({outcome if len(values) == points else f'only {len(values)} of {points} points'})")


def row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def report_call(results: Results, call: str, variants: Sequence[Variant], all_ranks: Sequence[int], rate: float | None) -> None:
    command, peer, target = CALLS[call]
    tokens, ratios, ordinary, shares = list(COMMANDS[command][1]), [], [], []

    def verdicts(what: str, speedups: Sequence[float]) -> None:
        verdict(f"{what}, speed-up, least", speedups, len(RANKS) * len(tokens), 1)
        verdict(f"{what}, speed-up, geometric mean", speedups, len(RANKS) * len(tokens), target, mean=True)

    print()
    row([f"{call}: ranks", "tokens a rank:", *tokens])
    row(["---"] * (2 + len(tokens)))
    for ranks in all_ranks:
        theirs = dict(zip(tokens, RECORDED[call][str(ranks)], strict=True))
        row([ranks, f"{peer}, another run", *theirs.values()])
        for v in (v for v in variants if v.command == command):
            if ours := times_of(results, v, call, ranks):
                row([ranks, v.label, *(f"{ours[n]:.2f} ({theirs[n] / ours[n]:.2f}x)" if n in ours else "-" for n in tokens)])
        ours = times_of(results, Variant(command), call, ranks)
        ratios += [theirs[n] / us for n, us in ours.items()]
        ordinary += [theirs[n] / us for n, us in times_of(results, ORDINARY, call, ranks).items()]
        if command == "experts" and rate:
            recorded = RECORDED["floor"][str(ranks)]
            floor = recorded * RECORDED["copyRate"] / rate
            row([ranks, "floor here (recorded)", *(f"{floor:.0f} ({recorded})" if n == FLOOR_TOKENS else "" for n in tokens)])
            shares += [floor / ours[FLOOR_TOKENS]] if FLOOR_TOKENS in ours else []
    verdicts(call, ratios)
    if command == "experts":
        verdicts(f"{call} on ordinary memory", ordinary)
        verdict(f"{call}, share of the floor here, least", shares, len(RANKS), FLOOR_TARGET)


def report(results: Results, variants: Sequence[Variant], ranks: Sequence[int]) -> None:
    rate = max(results.figures("copy", "GB/s").values(), default=None)
    print(f"Microseconds on {results.device('copy') or 'an unknown device'}, which copies {rate or 0:.0f} GB/s.", end=" ")
    print(f"The peers ran on an {RECORDED['device']}, which copies {RECORDED['copyRate']}.")
    for call in CALLS:
        report_call(results, call, variants, ranks, rate)
    sums = times(results, "quantized")
    print("\nall-reduce over TCP:", ", ".join(f"{name} {us:.0f}" for name, us in sums.items()))
    for name, target in QUANTIZED_TARGETS.items():
        verdict(f"{name}, speed-up", [sums["none"] / sums[name]] if {"none", name} <= sums.keys() else [], 1, target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, nargs="?", help="goccl, built; without it, the results in --out are printed again")
    parser.add_argument("--sweep", type=sweep, nargs="+", default=[], metavar="COMMAND:FLAG=LIST", help="tunings to try too")
    parser.add_argument("--before", type=Path, help="an earlier goccl, to time too")
    parser.add_argument("--ranks", type=int, nargs="+", choices=RANKS, default=RANKS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny tokens and few calls, to try the script: the ratios mean nothing")
    parser.add_argument("--out", type=Path, default=Path("build/inference-results"), help="a folder for the logs and results")
    parser.add_argument("--limit", type=float, default=235, help="seconds for all of it")
    args = parser.parse_args()

    others = [Variant(command, "before", program=args.before) for command in COMMANDS if args.before]
    others += [v for swept in args.sweep for v in swept]
    # The norm's come first, since an inbox of 4,096 tokens a rank takes seconds to check.
    variants = [*map(Variant, COMMANDS), ORDINARY, *sorted(others, key=lambda v: v.command != "rmsnorm")]
    runner = Runner(args.out, 70)
    if args.program:
        args.out.mkdir(parents=True, exist_ok=True)
        runner.deadline = time.monotonic() + args.limit - GRACE_SECONDS
        measure(runner, args, variants)
    try:
        report(Results(args.out), variants, args.ranks)
    except BadResultError as error:
        sys.exit(str(error))
    if runner.failed:
        print("\nThese did not finish:", ", ".join(runner.failed))
    return 1 if runner.failed else 0


if __name__ == "__main__":
    sys.exit(main())
