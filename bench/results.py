"""Reads a folder of results."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from points import RANKS

FORMAT = 1
PLACEMENTS = ("outOfPlace", "inPlace")

Point = tuple[int, int]  # ranks, bytes
Times = dict[Point, float]  # microseconds
Pick = Callable[[Iterable[float]], float]


class BadResultError(Exception):
    """A file cannot be used."""


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> dict[str, Any]:
        """Returns a step's results, which are empty if it left none."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            return {}
        try:
            report = dict(json.loads(path.read_text(encoding="utf-8-sig")))
        except (TypeError, ValueError) as error:
            raise BadResultError(f"{path} is damaged: {error}; run its part again") from error
        if report.get("format", FORMAT) != FORMAT:
            raise BadResultError(
                f"{path} has format {report['format']}, not {FORMAT}; use the script that came with it"
            )
        return report

    def goccl(self, part: str, memory: str = "symmetric", element: str = "float", pick: Pick = min) -> Times:
        """Picks between the times in place and out of place. A wrong or unchecked row has no time."""
        times = {}
        for name in (part, *(f"{part}-{ranks}" for ranks in RANKS)):
            report = self.read(name)
            for row in report.get("rows", []):
                if (row["memory"], row["type"]) == (memory, element) and all(row[p]["wrong"] == 0 for p in PLACEMENTS):
                    times[report["ranks"], row["bytes"]] = pick(row[p]["us"] for p in PLACEMENTS)
        return times

    def peer(self, part: str) -> Times:
        """Returns the best variant's times."""
        times: Times = {}
        for ranks in RANKS:
            for row in self.read(f"{part}-{ranks}").get("rows", []):
                point = (row["ranks"], row["bytes"])
                times[point] = min(row["us"], times.get(point, row["us"]))
        return times

    def choices(self, memory: str, field: str) -> Times:
        return {
            (ranks, choice["bytes"]): choice[field]
            for ranks in RANKS
            for choice in self.read(f"tune-{ranks}").get("choices", [])
            if choice["memory"] == memory
        }

    def figures(self, name: str, unit: str) -> dict[str, float]:
        report = self.read(name)
        if report.get("error"):
            return {}
        return {figure["name"]: figure["value"] for figure in report.get("figures", []) if figure["unit"] == unit}

    def device(self, part: str) -> str:
        names = (part, *(f"{part}-{ranks}" for ranks in RANKS))
        return ", ".join(sorted({report["device"] for name in names if (report := self.read(name))}))

    def blocking(self, part: str) -> bool:
        """Says whether goccl waited for each call, which it did not in older folders."""
        reports = (self.read(f"{part}-{ranks}") for ranks in RANKS)
        return all(report.get("method", {}).get("blocking") for report in reports if report)

    def runs(self) -> set[str]:
        return {step["run"] for step in self.read("steps").values()}
