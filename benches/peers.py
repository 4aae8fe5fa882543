"""Races accelrun's first and third runs of a suite against plain pytest and each mode of xdist."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from racing import FORGET, Suite, race, ratio
from real_suites import WITHOUT, peers_env

MODES = ("load", "loadfile", "loadscope", "worksteal")
OURS = ("first", "third")


def against_best_peer(
    folder: Path,
    arguments: Sequence[str],
    workers: int | str,
    env: Mapping[str, str],
    accel_flags: Sequence[str],
    target: str = "at most 1.05",
) -> dict[str, float]:
    """Prints accelrun's times over the best peer's, and returns each contender's median seconds.

    All get `arguments` and `env`. xdist gets `-n workers`, and accelrun `--accel` and its flags.
    """
    suite = Suite(folder, arguments)
    # A cache apart from the peers' holds accelrun's history and nothing of theirs.
    ours = ("--accel", "-o", f"cache_dir={folder / '.history'}", *accel_flags)

    def peer(processes: int | str, *flags: str) -> Callable[[], float]:
        return lambda: suite(*WITHOUT, *flags, env={**peers_env(folder, processes), **env})()

    def third() -> float:
        suite(*ours, env=env)()
        return suite(*ours, env=env)()

    # Otherwise the first contender would compile the suite's modules for all the others.
    Suite(folder, arguments)(*WITHOUT, "--collect-only", env=env)()
    median = race(
        3,
        "",
        plain=peer(1),
        **{mode: peer(workers, "-n", str(workers), "--dist", mode) for mode in MODES},
        first=suite(*ours, FORGET, env=env),
        third=third,
    )
    best = best_peer(median)
    for name in OURS:
        ratio(f"{name} / {best}", median[name] / median[best], target)
    return median


def best_peer(seconds: Mapping[str, float]) -> str:
    return min(("plain", *MODES), key=seconds.__getitem__)
