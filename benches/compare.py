"""Checks that other people's suites get the same verdicts with `--accel` as without, test by test.

Usage: [STARTS="fork spawn"] compare.py [NAME...]
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import runs


@dataclass
class Suite:
    arguments: list[str]
    plain_env: dict[str, str] = field(default_factory=dict)
    accel_env: dict[str, str] = field(default_factory=dict)
    settings: str = ""


SUITES = {
    "optax": Suite(runs.OPTAX),
    # Doctests, classes and many skips, on a pool where each skip is tried again.
    "networkx": Suite(
        ["--doctest-modules", "--pyargs", "networkx.classes", "networkx.readwrite"],
        accel_env={"ACCELRUN_RIG": "nvidia:2:16G"},
    ),
    # One of its tests skips on one device. Plain pytest is given all four.
    "haiku": Suite(
        ["--pyargs", "haiku._src.batch_norm_test"],
        plain_env={"XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
        accel_env={"ACCELRUN_RIG": "cpu:4"},
        settings="host-devices = true",
    ),
}


def agree(name: str, suite: Suite) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "accelrun.toml").write_text(suite.settings)
        plain = runs.pytest(folder, suite.arguments, suite.plain_env)
        print(f"{name}: {len(plain.verdicts)} tests\n  plain  {plain.last_line}", flush=True)
        agrees = bool(plain.verdicts)
        for start in os.environ.get("STARTS", "fork spawn").split():
            flags = ["--accel", "--cache-clear", f"--accel-start={start}"]
            ours = runs.pytest(folder, [*flags, *suite.arguments], suite.accel_env)
            differences = runs.differences(plain, ours)
            workers = re.findall(r"\d+ workers? started[^,]*", ours.output)[-1]
            print(f"  {start:6} {ours.last_line}; {workers}; {len(differences)} differences")
            print("".join(f"    {difference}\n" for difference in differences), end="", flush=True)
            agrees &= not differences
    return agrees


if __name__ == "__main__":
    results = [agree(name, SUITES[name]) for name in sys.argv[1:] or SUITES]
    sys.exit(not all(results))
