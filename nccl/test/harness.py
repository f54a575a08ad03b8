"""What one rank needs under any framework: its place, its verdicts, and a way out of a stall.

bench/peers/ranks.py starts the ranks. With its --device host they use gloo, to try the checks themselves.
"""

import ctypes
import faulthandler
import os
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS = range(SIZE)
MEETING = Path(os.environ["MEETING"])
ON_GPU = not os.environ["GOCCL_DEVICE"].startswith("host")
TIMEOUT = int(os.environ["GOCCL_TIMEOUT"])  # which must be whole seconds here
LOOPBACK = "127.0.0.1"

Check = Callable[[], None]

failures: list[str] = []


def say(text: str) -> None:
    print(f"[{RANK}] {text}", flush=True)


def require(what: str, holds: bool) -> None:
    """Notes a failure without raising, so that the ranks go on making the same calls."""
    if not holds:
        failures.append(what)
        say(f"FAIL {what}")


def await_file(path: Path) -> None:
    """Waits for another process, with no help from the library under test."""
    while not path.exists():
        time.sleep(0.01)


def shared_port() -> int:
    """Returns the same free port on every rank, for rank 0 to listen on."""
    path, draft = MEETING / "port", MEETING / "port.draft"
    if RANK == 0:
        with socket.create_server((LOOPBACK, 0)) as probe:
            draft.write_text(str(probe.getsockname()[1]))
        draft.rename(path)
    await_file(path)
    return int(path.read_text())


def print_go_stacks() -> None:
    if hasattr(process := ctypes.CDLL(None), "gocclPrintStacks"):
        process.gocclPrintStacks()


@dataclass
class Runner:
    """Runs checks. A framework's functions wait for its kernels, and end them."""

    synchronize: Callable[[], object] = lambda: None
    abort: Callable[[], object] = lambda: None

    def give_up(self, name: str) -> None:
        say(f"FAIL {name} stalled")
        faulthandler.dump_traceback()
        if ON_GPU:  # a process that dies in mid-kernel spoils the MPS server
            abort = threading.Thread(target=self.abort, daemon=True)
            abort.start()
            abort.join(2)
        os._exit(3)

    @contextmanager
    def watched(self, name: str) -> Iterator[None]:
        """Prints the stacks just before goccl would end a wait, and ends the process at twice that time.

        The faulthandler and the alarm work even if the stalled call holds the interpreter's lock.
        """
        timers = [threading.Timer(0.8 * TIMEOUT, print_go_stacks), threading.Timer(2 * TIMEOUT, self.give_up, [name])]
        for timer in timers:
            timer.start()
        faulthandler.dump_traceback_later(0.75 * TIMEOUT)
        signal.alarm(2 * TIMEOUT + 4)
        try:
            yield
        finally:
            signal.alarm(0)
            faulthandler.cancel_dump_traceback_later()
            for timer in timers:
                timer.cancel()

    def run(self, check: Check) -> bool:
        """Returns False if the check raised, after which the ranks may be out of step."""
        name, before, start, finished = check.__name__, len(failures), time.monotonic(), False
        faulthandler.enable()
        say(f"begin {name}")
        with self.watched(name):
            try:
                check()
                if ON_GPU:
                    self.synchronize()
                finished = True
            except Exception as error:  # noqa: BLE001 (whatever it is, the check has failed)
                traceback.print_exc()
                require(f"{name} raised {error!r}", False)
        say(f"{'FAIL' if len(failures) > before else 'ok'} {name} {time.monotonic() - start:.1f} s")
        return finished

    def run_job(self, start: str, checks: Iterable[Check], tidy: Callable[[], object] = lambda: None) -> int:
        """Runs the checks once the file start exists, and returns the exit status."""
        await_file(Path(start))
        for check in checks:
            if not self.run(check):
                os._exit(1)  # an orderly exit could wait for the other ranks
            tidy()
        return 1 if failures else 0
