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
    files: dict[str, str] = field(default_factory=dict)


TORCH = """
import os, pytest, torch

@pytest.mark.parametrize("n", range(1, 5))
def test_learns(n):
    weights = torch.ones(400 * n, 400, requires_grad=True)
    (weights @ weights.T).sum().backward()
    assert weights.grad.min() > 0

@pytest.mark.accel(devices=2)
def test_threads():
    threads = str(torch.get_num_threads())
    assert os.environ.get("OMP_NUM_THREADS", threads) == threads
"""
JAX = """
import jax, pytest

@pytest.mark.parametrize("n", range(1, 5))
def test_sums(n):
    if jax.device_count() < n: pytest.skip("too few")
    assert jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jax.numpy.ones(n))[0] == n
"""


def importing(framework: str, tests: str, conftest: bool) -> Suite:
    return Suite(
        [],
        plain_env={
            "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
            "ACCELRUN_RIG": "cpu:4",
        },
        accel_env={"ACCELRUN_RIG": "cpu:4"},
        settings="host-devices = true",
        files={"test_it.py": tests, "conftest.py": f"import {framework}" * conftest},
    )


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
    # Under `fork` these fail unless the framework is imported once.
    **{
        f"{framework}-{place}": importing(framework, tests, place == "conftest")
        for framework, tests in [("torch", TORCH), ("jax", JAX)]
        for place in ("conftest", "module")
    },
}


def agree(name: str, suite: Suite) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "accelrun.toml").write_text(suite.settings)
        for file, text in suite.files.items():
            (folder / file).write_text(text)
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
