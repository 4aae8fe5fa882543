"""Several runs of forked workers on one pool, while workers, keepers and snapshots are killed.

Usage: stress_forks.py [--runs N] [--tests N] [--seed N]

Each test runs stress_referee.py, in a process of its own. Some then kill one of their own
ancestors, or themselves. Others stop one for a moment, and must still pass.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import runs
from stress import CARDS, SHAPES

#: How many steps up its tree a test finds each.
VICTIMS = {"worker": 0, "keeper": 1, "standby": 2}
HEAD = """
import os, pathlib, subprocess, time, pytest
from stress_referee import referee

def above(steps):
    pid = os.getpid()
    for _ in range(steps):
        pid = int(pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    return pid

def stop(steps):
    script = "kill -STOP $0; sleep 0.05; kill -CONT $0"
    subprocess.run(["sh", "-c", script, str(above(steps))])

def kill(steps):
    pid = above(steps)
    # Above a worker that was spawned there is the scheduler, and no standby.
    if b"serve" not in pathlib.Path(f"/proc/{pid}/cmdline").read_bytes().split(bytes(1)):
        os.kill(pid, 9)
    if steps < 2:
        time.sleep(60)
"""


def write_suite(folder: Path, cards: Path, tests: int, dice: random.Random) -> list[str]:
    """Gives each test's victim."""
    lines, victims = [HEAD], dice.choices(["", *VICTIMS], [45, 2, 2, 1], k=tests)
    for number, victim in enumerate(victims):
        width, shares = dice.choice(SHAPES)
        memory = f", memory='{4 * shares}G'" * bool(shares)
        lines += [
            f"@pytest.mark.accel(devices={width}{memory})",
            f"def test_{number}():",
            f"    referee({str(cards)!r}, {width}, {shares}, {dice.random() / 50})",
            f"    kill({VICTIMS[victim]})" if victim else "",
            f"    stop({dice.choice([*VICTIMS.values()])})" if dice.random() < 0.1 else "",
        ]
    folder.mkdir()
    (folder / "test_stress.py").write_text("\n".join(lines))
    return victims


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=4)
    parser.add_argument("--tests", type=int, default=250)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    scratch = tempfile.TemporaryDirectory(dir="/dev/shm")
    folder = Path(scratch.name)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update(ACCELRUN_RIG=f"nvidia:{CARDS}:16G", ACCELRUN_LOCK_DIR=str(folder / "locks"))
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)

    def run(number: int) -> Counter[str]:
        suite, dice = folder / f"run{number}", random.Random(f"{options.seed}/{number}")
        victims = write_suite(suite, folder, options.tests, dice)
        result = runs.pytest(suite, ["--accel", "--accel-isolate=test", "--accel-start=fork"])
        fates: Counter[str] = Counter()
        for test, victim in enumerate(victims):
            due = ["failure"] * (victim in ("worker", "keeper"))
            is_right = result.verdicts.get(f"test_stress::test_{test}") == due
            fates["WRONG" if not is_right else f"killed {victim}" if victim else "passed"] += 1
        return fates

    began = time.monotonic()
    with ThreadPoolExecutor(options.runs) as pool:
        fates = sum(pool.map(run, range(options.runs)), Counter[str]())
    print(f"{options.runs} runs of forked workers, {time.monotonic() - began:.0f} s: {dict(fates)}")
    path = folder / "overlaps"
    overlaps = path.read_text().splitlines() if path.exists() else []
    everything = ["accelrun", "exec", "--devices", "all", "--wait", "10s", "--", "true"]
    lost = subprocess.run(everything, check=False).returncode != 0
    print(f"overlaps: {len(overlaps)} {overlaps[:5]}; lost devices: {'some' if lost else 'none'}")
    return int(bool(overlaps) or lost or "WRONG" in fates)


if __name__ == "__main__":
    sys.exit(main())
