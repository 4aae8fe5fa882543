"""Times contenders in turn, and checks that they agree."""

from __future__ import annotations

import os
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import runs

ROOT = Path(__file__).parent.parent
CORES = str(len(os.sched_getaffinity(0)))
FORGET = "--cache-clear"
ONE_DEVICE = "--accel-default-devices=1"


def race(repeats: int, measure: str = "", **contenders: Callable[[], float]) -> dict[str, float]:
    """Runs each in turn, again and again, and prints and returns the medians.

    `measure` is the unit of what they return, unless that is seconds.
    """
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(int(os.environ.get("REPEATS", repeats))):
        for name, contender in contenders.items():
            figures[name].append(contender())
    for name, all_of in figures.items():
        scale, unit = (1, measure or "s") if min(all_of) >= 0.1 else (1000, "ms")
        low, middle, high = (scale * f(all_of) for f in (min, statistics.median, max))
        print(f"  {name:24} {middle:8.3f} {unit} ({low:.3f} to {high:.3f}, {len(all_of)} runs)")
    return {name: statistics.median(all_of) for name, all_of in figures.items()}


def ratio(label: str, value: float, target: str) -> None:
    print(f"  {label}: {value:.2f} (target: {target})", flush=True)


class Suite:
    """Times runs of one suite, and stops if any two disagree on a verdict."""

    def __init__(self, folder: Path, arguments: Sequence[str] = ()) -> None:
        self._folder, self._arguments = folder, arguments
        self._first: runs.Run | None = None

    def check(self, run: runs.Run) -> float:
        self._first = self._first or run
        if differences := runs.differences(self._first, run):
            sys.exit("verdicts differ:\n" + "\n".join(differences))
        return run.seconds

    def __call__(self, *flags: str, env: Mapping[str, str] | None = None) -> Callable[[], float]:
        return lambda: self.check(runs.pytest(self._folder, [*flags, *self._arguments], env))
