#!/usr/bin/env python3
"""Check PyTorch, JAX and CuPy on a libnccl.so.2, goccl's or NVIDIA's: four processes on one GPU.

A suite has a job for each layout of nodes and each setting of the hardware queues. Jobs run in turn,
each under an MPS daemon of its own, so one that stalls does not spoil the next. On NVIDIA's library,
a failure shows a check that asks too much.

examples:
  nccl/test/jobs.py build
  nccl/test/jobs.py build --suites torch jax cupy
  nccl/test/jobs.py /opt/nccl/lib --layouts 2+2 --queues 1 --checks first_call_overtakes
  nccl/test/jobs.py gloo      try the checks themselves, on the CPU
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from suites import LAYOUTS, QUEUES, SUITES, Suite

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent.parent / "bench" / "peers"
# Four ranks with three communicators at work still leave SMs for PyTorch's kernels.
BLOCKS = 8
# A proxy would take gRPC's connections off loopback.
UNSET = re.compile(r"CUDA_DEVICE_MAX_CONNECTIONS|CUDA_MODULE_LOADING|(?i:\w+_proxy)")
CLUES = re.compile(r"FAIL (?!\w+ [\d.]+ s$)|level=(WARN|ERROR)|NCCL WARN|Error\b|Last error")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("library", help="libnccl.so.2, its folder, or gloo")
    add("--suites", nargs="+", choices=SUITES, help="default: those that have the checks, or else training")
    add("--checks", nargs="+", metavar="CHECK", help="; ".join(f"{name}: {' '.join(suite.checks)}" for name, suite in SUITES.items()))
    add("--layouts", nargs="+", choices=LAYOUTS, help="the ranks on each node (default: all for training, else 4 and 2+2)")
    add("--queues", nargs="+", choices=QUEUES, help="CUDA_DEVICE_MAX_CONNECTIONS (default: both for training, else CUDA's)")
    add("--blocks", type=int, default=BLOCKS, help=f"the most SMs that a call uses (default {BLOCKS})")
    add("--timeout", type=int, metavar="SECONDS", help="GOCCL_TIMEOUT; a check gets twice as long (default: 10 for training, else 20)")
    add("--limit", type=float, default=240, metavar="SECONDS", help="after which no job begins (default 240)")
    add("--logs", type=Path, default=HERE.parent.parent / "build" / "nccl-jobs", help="a folder (default: build/nccl-jobs)")
    args = parser.parse_args()
    if args.library != "gloo" and not Path(args.library).exists():
        parser.error(f"there is no {args.library}; make nccl builds the library")
    if args.timeout is not None and args.timeout < 1:
        parser.error("--timeout must be positive")
    args.suites = [suite for name, suite in SUITES.items() if name in (args.suites or (SUITES if args.checks else ["training"]))]
    if unknown := set(args.checks or ()).difference(*(suite.checks for suite in args.suites)):
        parser.error(f"the suites have no check {', '.join(sorted(unknown))}; see --help")
    return args


@dataclass
class Plan:
    suite: Suite
    layout: str
    queues: str
    checks: list[str]
    part: int = 1


def plans(args: argparse.Namespace) -> Iterator[Plan]:
    for suite in args.suites:
        checks = [check for check in suite.checks if check in (args.checks or suite.checks)]
        if args.library == "gloo" and (left_out := [check for check in checks if check in suite.need_nccl]):
            print(f"== {suite.name}: gloo cannot run {', '.join(left_out)}")
            checks = [check for check in checks if check not in left_out]
        for queues in dict.fromkeys(args.queues or suite.queues) if checks else ():
            yield from (Plan(suite, layout, queues, checks) for layout in dict.fromkeys(args.layouts or suite.layouts))


class Job:
    """Its processes start at once, but wait for its start file."""

    def __init__(self, args: argparse.Namespace, plan: Plan, work: Path) -> None:
        suite, part = plan.suite, f", part {plan.part}" if plan.part > 1 else ""
        self.plan, self.name = plan, f"{suite.name}, nodes {plan.layout}, queues {plan.queues}{part}"
        self.checks = ["init", *plan.checks, "shutdown"]
        self.log = args.logs / (re.sub(r"\W+", "-", self.name.replace("+", "")) + ".log")
        self.start = work / self.log.stem
        timeout = args.timeout or suite.timeout
        self.limit = 30 + 2 * timeout * len(self.checks)  # only a backstop: ranks end their own stalls
        env = {name: value for name, value in os.environ.items() if not UNSET.fullmatch(name)}
        env |= suite.environment(args.library != "gloo") | {"GOCCL_TIMEOUT": str(timeout)}
        if plan.queues != "default":
            env["CUDA_DEVICE_MAX_CONNECTIONS"] = plan.queues
        ranks = [sys.executable, PEERS / "ranks.py", "--ranks-per-node", LAYOUTS[plan.layout], "--blocks", args.blocks, "--limit", args.limit + 2 * self.limit]
        if args.library == "gloo":
            command = [*ranks, "--device", "host"]
        else:
            command = ["bash", PEERS / "with-mps.sh", *ranks, "--library", args.library]
        command += ["--", sys.executable, HERE / suite.program, self.start, *plan.checks]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(list(map(str, command)), env=env, stdout=log, stderr=log, start_new_session=True)

    def stop(self) -> None:
        for request in (signal.SIGTERM, signal.SIGKILL):
            if self.process.poll() is None:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self.process.pid, request)
                    self.process.wait(12)

    def passed(self) -> bool:
        return self.process.returncode == 0

    def rest(self) -> Plan | None:
        """Plans a job for the checks after the one that ended this job, if that was not its init."""
        log, checks = self.log.read_text(errors="replace"), self.plan.checks
        # One rank can leave a check that its peers fail, so a check counts as begun only if all began it.
        begun = sum(log.count(f"] begin {check}\n") == 4 for check in checks)
        if self.plan.suite.resumes and 0 < begun < len(checks):
            return replace(self.plan, checks=checks[begun:], part=self.plan.part + 1)
        return None

    def report(self, seconds: float) -> Iterator[str]:
        log = self.log.read_text(errors="replace")
        served = "".join(f"; {line}" for line in re.findall(r"^served by .*", log, re.MULTILINE))
        yield f"== {self.name}: {'ok' if self.passed() else 'FAILED'} after {seconds:.0f} s{served}"
        yield "   " + ", ".join(outcome(check, log) for check in self.checks)
        if not self.passed():
            clues = dict.fromkeys(line[:260] for line in log.splitlines() if CLUES.search(line))
            yield from (f"   | {line}" for line in [*clues][:-1][:4] + [*clues][-1:] or log.splitlines()[-4:])
            yield from (f"   | {line}" for line in stalls(log))
            yield f"   | see {self.log}"


def outcome(check: str, log: str) -> str:
    times = re.findall(rf"\[\d\] ok {check} ([\d.]+) s", log)
    if len(times) == 4:
        return f"{check} {max(map(float, times))}"
    return f"{check} FAILED" if f"] begin {check}\n" in log else f"{check} -"


def stalls(log: str) -> Iterator[str]:
    """Says where each rank's main thread was when its stacks were last printed for slowness."""
    for rank, text in enumerate(log.split("-- rank ")[1:]):
        if dumps := re.findall(r"Timeout \(.*\n((?:Thread .*\n|  .*\n|\n)+)", text):
            frames = re.findall(r'File "(.*)", line (\d+) in (.*)', dumps[-1].rpartition("Thread ")[2])
            shown = dict.fromkeys(frames[:1] + [frame for frame in frames if Path(frame[0]).parent == HERE][:2])
            yield f"rank {rank} waited in " + " < ".join(f"{name} ({Path(file).name}:{line})" for file, line, name in shown)


def main() -> int:
    args = parse()
    args.logs.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan, begun, jobs = list(plans(args)), time.monotonic(), list[Job]()
    with tempfile.TemporaryDirectory() as work, contextlib.ExitStack() as cleanup:
        for turn, _ in enumerate(plan):  # which grows
            if (start := time.monotonic()) > begun + args.limit:
                print(f"== no time left for {len(plan) - turn} jobs")
                break
            for planned in plan[len(jobs) : turn + 2]:
                jobs.append(Job(args, planned, Path(work)))
                cleanup.callback(jobs[-1].stop)
            job = jobs[turn]
            job.start.touch()
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.process.wait(job.limit)
            job.stop()
            print(*job.report(time.monotonic() - start), sep="\n", flush=True)
            if rest := job.rest():
                plan.append(rest)
    passed = sum(job.passed() for job in jobs)
    print(f"== {passed} of {len(plan)} jobs passed, in {time.monotonic() - begun:.0f} s")
    return 0 if plan and passed == len(plan) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("jobs.py: interrupted")
