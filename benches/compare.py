"""Checks that other people's suites get the same verdicts with `--accel` as without, test by test.

Usage: compare.py [NAME...]
"""

from __future__ import annotations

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
        ours = runs.pytest(folder, ["--accel", *suite.arguments], suite.accel_env)
    differences = runs.differences(plain, ours)
    print(f"{name}: {len(plain.verdicts)} tests, {len(differences)} differences")
    print(f"  plain    {plain.last_line}\n  --accel  {ours.last_line}", flush=True)
    for difference in differences:
        print(f"  {difference}")
    return bool(plain.verdicts) and not differences


if __name__ == "__main__":
    results = [agree(name, SUITES[name]) for name in sys.argv[1:] or SUITES]
    sys.exit(not all(results))
