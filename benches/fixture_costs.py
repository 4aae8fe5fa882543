"""The rows whose time goes to shared fixtures. All only sleep, on 4 simulated devices."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

import runs
from accelrun.shared import binary
from peers import OURS, against_best_peer, best_peer
from racing import ratio
from real_suites import RIG

WORKERS = 4
#: A file's fixture's seconds, its number of tests, and their seconds.
File = tuple[float, int, float]
FILE = """import time, pytest
@pytest.fixture(scope="module")
def model(): time.sleep({})
@pytest.mark.parametrize("n", range({}))
def test_it(model, n): time.sleep({})
"""
SERVER = """import time, pytest
@pytest.fixture(scope="module")
def server(request): time.sleep(10)
"""
SERVERS_TESTS = """@pytest.mark.parametrize("server", ["{0}"], indirect=True)
@pytest.mark.parametrize("n", range({1}))
def test_{0}(server, n): time.sleep(0.1)
"""


def setups(report: Path) -> int:
    return sum(int(it["setups"]) for it in json.loads(report.read_text())["runs"][0]["fixtures"])


def compare(folder: Path, target: str) -> dict[str, float]:
    flags = ("-n", str(WORKERS), "--accel-report=run.json")
    median = against_best_peer(folder, (), WORKERS, RIG, flags, target)
    print(f"  set-ups in the last run: {setups(folder / 'run.json')}")
    return median


def files(folder: Path, each: Sequence[File], target: str) -> None:
    """The lower bound sets each fixture up once, and has no start at all."""
    for number, file in enumerate(each):
        (folder / f"test_{number}.py").write_text(FILE.format(*file))
    median = compare(folder, target)
    bound = sum(setup + tests * seconds for setup, tests, seconds in each) / WORKERS
    for name in OURS:
        ratio(f"{name} / lower bound of {bound:.1f} s", median[name] / bound, "at most 1.1")


def unlike_files(folder: Path) -> None:
    files(folder, [(10, tests, 0.25) for tests in (4, 28, 8, 32, 12, 24, 16, 20)], "at most 1")


def mix(folder: Path) -> None:
    files(folder, [(10, 5, 0.2), (10, 5, 0.2), (0.5, 200, 0.2), (10, 5, 0.2)], "below 1")


def servers(folder: Path) -> None:
    tests = map(SERVERS_TESTS.format, "abcd", (6, 10, 14, 18))
    (folder / "test_it.py").write_text(SERVER + "".join(tests))
    median = compare(folder, "at most 0.5")
    reports = [folder / f"{index}.json" for index in range(1, WORKERS + 1)]
    merge = [str(binary.find()), "merge", *map(str, reports), "--history=h.json"]
    for number in (1, 2, 3):
        longest = 0.0
        for index, report in enumerate(reports, 1):
            shard = f"--accel-shard={index}/{WORKERS}", f"--accel-report={report}"
            run = runs.pytest(folder, ["--accel", "-n", "1", "--accel-history=h.json", *shard], RIG)
            longest = max(longest, run.seconds)
        subprocess.run(merge, cwd=folder, check=True, capture_output=True)
        label = f"run {number} in shards, {sum(map(setups, reports))} set-ups, {longest:.1f} s"
        ratio(f"{label} / {best_peer(median)}", longest / median[best_peer(median)], "at most 0.5")


ROWS: dict[str, Callable[[Path], None]] = {
    "fixture-files": unlike_files,
    "fixture-servers": servers,
    "fixture-mix": mix,
}
