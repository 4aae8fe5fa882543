"""The rows whose peers are launchers. Each peer gets accelrun's number of threads."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import runs
from racing import FORGET, race, ratio
from real_suites import threads

RANKS_SUITE = """
import time, pytest, torch, torch.distributed as dist
@pytest.fixture(scope="session", autouse=True)
def group():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()
@pytest.mark.parametrize("number", range(24))
def test_reduce(number):
    time.sleep(1)
    dist.all_reduce(total := torch.tensor(number))
    assert total == 2 * number
"""
SCRIPT = "import torch\nassert torch.ones({0}, {0}).sum() == {0} ** 2\nprint('OK')\n"
COMMANDS = "[[commands]]\nname = 'torch'\nfiles = 'scripts/*.py'\nrun = 'python {file}'\n"


def peer(
    line: str, folder: Path, env: Mapping[str, str], words: str, times: int
) -> Callable[[], float]:
    """It must print `words` so many times."""

    def run() -> float:
        began = time.perf_counter()
        output = subprocess.check_output(line, shell=True, cwd=folder, env={**os.environ, **env})
        assert output.decode().count(words) == times, output
        return time.perf_counter() - began

    return run


def ours(folder: Path, rig: str, tests: int, *flags: str) -> Callable[[], float]:
    def run() -> float:
        result = runs.pytest(folder, ["--accel", FORGET, *flags], {"ACCELRUN_RIG": rig})
        assert result.code == 0 and list(result.verdicts.values()) == [[]] * tests, result.output
        return result.seconds

    return run


def ranks(folder: Path) -> None:
    (folder / "conftest.py").write_text("import torch")
    (folder / "test_ranks.py").write_text(RANKS_SUITE)
    line = "torchrun --nproc-per-node 2 -m pytest -q -p no:accelrun 2>&1"
    median = race(
        3,
        "",
        torchrun=peer(line, folder, threads(os.cpu_count() or 1), "24 passed", 2),
        accelrun=ours(folder, "nvidia:8:16G", 24, "--accel-ranks=2"),
    )
    ratio("accelrun / torchrun", median["accelrun"] / median["torchrun"], "at most 0.45")


def hosts(folder: Path) -> None:
    """The hosts are namespaces on this machine, so they share its cores. It must run as root."""
    from lab import Lab
    from network import Network

    lab = Lab(folder)
    lab.use_installed_plugins()
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write("conftest.py", "import torch")
    lab.write("test_ranks.py", RANKS_SUITE)

    def timed(commands: dict[str, list[str]], env: Mapping[str, str]) -> Callable[[], float]:
        def run() -> float:
            began = time.perf_counter()
            jobs = [network[host].start(*words, env=env) for host, words in commands.items()]
            for job in jobs:
                job.wait().expect(0, "24 passed")
            return time.perf_counter() - began

        return run

    def node(rank: int) -> list[str]:
        line = f"torchrun --nnodes 2 --node-rank {rank} --master-addr a -m pytest -q -p no:accelrun"
        return line.split()

    with contextlib.closing(Network(lab)) as network:
        accel = ["pytest", "-q", "--accel", FORGET, "--accel-ranks=2", network.flag()]
        median = race(
            3,
            "",
            torchrun=timed({"a": node(0), "b": node(1)}, threads(os.cpu_count() or 1)),
            accelrun=timed({"a": accel}, {}),
        )
    ratio("accelrun / torchrun", median["accelrun"] / median["torchrun"], "at most 0.5")


def scripts(folder: Path) -> None:
    (folder / "scripts").mkdir()
    for number in range(40):
        (folder / "scripts" / f"sum{number}.py").write_text(SCRIPT.format(number + 1))
    (folder / "accelrun.toml").write_text(COMMANDS)
    median = race(
        3,
        "",
        xargs=peer("ls scripts/*.py | xargs -P 4 -n 1 python", folder, threads(4), "OK", 40),
        accelrun=ours(folder, "nvidia:4:16G", 40, "-n", "4"),
        spawned=ours(folder, "nvidia:4:16G", 40, "-n", "4", "--accel-start=spawn"),
    )
    ratio("accelrun / xargs", median["accelrun"] / median["xargs"], "at most 1")
    ratio("with no script forked / xargs", median["spawned"] / median["xargs"], "none")


ROWS: dict[str, Callable[[Path], None]] = {"ranks": ranks, "hosts": hosts, "scripts": scripts}
