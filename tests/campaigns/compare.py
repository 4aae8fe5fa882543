"""Checks that other people's suites get the same verdicts with `--accel` as without, test by test.

Usage: [STARTS="fork spawn"] compare.py [NAME...]
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import runs
import tally
from racing import CORES, FORGET, ONE_DEVICE
from real_suites import WITHOUT, peers_env


@dataclass
class Suite:
    arguments: list[str]
    plain_env: dict[str, str] = field(default_factory=dict)
    accel_env: dict[str, str] = field(default_factory=dict)
    settings: str = ""
    files: dict[str, str] = field(default_factory=dict)
    #: Puts the tests into the scratch folder, where no installed package has them.
    prepare: Callable[[Path], None] | None = None
    #: It also runs with one device in view at first, so that its skips are tried again.
    on_one_too: bool = False
    #: It also runs under xdist, and both get a worker for each core.
    beside_xdist: bool = False


TIMM = "timm==1.0.32"
TIMM_TESTS = "input_conv layers layers_drop layers_pool layers_pos_embed scheduler task utils"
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
        on_one_too=framework == "jax",
    )


def broken_timm(folder: Path) -> None:
    """Unpacks timm's source, and breaks the function that lays out every rotary embedding."""
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*download, "--no-deps", "--no-binary=timm", TIMM], cwd=folder, check=True)
    [archive] = folder.glob("timm-*.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "--strip-components=1"], cwd=folder, check=True)
    module = folder / "timm" / "layers" / "pos_embed_sincos.py"
    source, right = module.read_text(), "if rotate_half:\n        return torch.cat([x, x], dim=-1)"
    assert source.count(right) == 1, f"{TIMM} lacks the line that is to be broken"
    module.write_text(source.replace(right, right.replace("[x, x]", "[x, -x]")))


SUITES = {
    "optax": Suite(runs.OPTAX),
    # Doctests, classes and many skips.
    "networkx": Suite(
        ["--doctest-modules", "--pyargs", "networkx.classes", "networkx.readwrite"],
        accel_env={"ACCELRUN_RIG": "nvidia:2:16G"},
        on_one_too=True,
    ),
    # One of its tests skips on one device. Plain pytest is given all four.
    "haiku": Suite(
        ["--pyargs", "haiku._src.batch_norm_test"],
        plain_env={"XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
        accel_env={"ACCELRUN_RIG": "cpu:4"},
        settings="host-devices = true",
        on_one_too=True,
    ),
    "timm-broken": Suite(
        [f"tests/test_{name}.py" for name in TIMM_TESTS.split()],
        accel_env={"ACCELRUN_RIG": "nvidia:4:16G"},
        prepare=broken_timm,
        beside_xdist=True,
    ),
    # Under `fork` these fail unless the framework is imported once.
    **{
        f"{framework}-{place}": importing(framework, tests, place == "conftest")
        for framework, tests in [("torch", TORCH), ("jax", JAX)]
        for place in ("conftest", "module")
    },
}


def run(label: str, folder: Path, arguments: Sequence[str], env: Mapping[str, str]) -> runs.Run:
    tally.start(folder)
    result = runs.pytest(folder, ["-p", "tally", FORGET, *arguments], env)
    facts = [result.last_line, f"exit code {result.code}", f"{result.seconds:.1f} s in all"]
    facts.append(f"{len(tally.read(folder, 'began'))} executions")
    facts += re.findall(r"\d+ workers? started[^,\n]*", result.output)[-1:]
    print(f"  {label:13} {'; '.join(facts)}", flush=True)
    return result


def matches(plain: runs.Run, other: runs.Run) -> bool:
    differences = runs.differences(plain, other)
    print("\n".join([f"{'':16}{len(differences)} differences", *(f"    {d}" for d in differences)]))
    return not differences


def agree(name: str, suite: Suite) -> bool:
    print(name, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, arguments = Path(scratch), suite.arguments
        if suite.prepare:
            suite.prepare(folder)
        (folder / "accelrun.toml").write_text(suite.settings)
        for file, text in suite.files.items():
            (folder / file).write_text(text)
        plain = run("plain", folder, arguments, suite.plain_env)
        agrees, xdist = bool(plain.verdicts), None
        if suite.beside_xdist:
            arguments = ["-n", CORES, *arguments]
            env = suite.plain_env | peers_env(folder, CORES)
            xdist = run("xdist", folder, [*WITHOUT, "--dist", "worksteal", *arguments], env)
            # The peer's verdicts are shown, but only accelrun's are judged.
            matches(plain, xdist)
        for start in os.environ.get("STARTS", "fork spawn").split():
            flags = ["--accel", f"--accel-start={start}", *arguments]
            ways = {start: flags}
            if suite.on_one_too:
                ways[f"{start}, on one"] = [ONE_DEVICE, *flags]
            for label, way in ways.items():
                ours = run(label, folder, way, suite.accel_env)
                agrees &= matches(plain, ours)
                if xdist:
                    print(f"{'':16}{ours.seconds / xdist.seconds:.2f} times xdist's time")
    return agrees


if __name__ == "__main__":
    # Users' modules are compiled once, and so are the suites'.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    results = [agree(name, SUITES[name]) for name in sys.argv[1:] or SUITES]
    sys.exit(not all(results))
