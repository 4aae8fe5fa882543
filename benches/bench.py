"""Each row of docs/design/performance.md against its peer: interleaved, with medians and ranges.

Usage: [REPEATS=N] bench.py [ROW...]
"""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import fixture_costs
import kept_cache
import launchers
import real_suites
import retry_costs
import runs
import slices
from accelrun.shared import binary
from racing import CORES, FORGET, ONE_DEVICE, ROOT, Suite, race, ratio

ACCELRUN = str(binary.find())


def write_empty_tests(folder: Path, tests: int, body: str = "pass") -> None:
    folder.mkdir(exist_ok=True)
    for module in range(tests // 500):
        functions = (f"def test_{n}():\n    {body.format(n=n)}\n" for n in range(500))
        (folder / f"test_{module}.py").write_text("import pytest\n" + "".join(functions))


def traces(_folder: Path) -> None:
    for trace in sorted((ROOT / "benches" / "traces").glob("*.json")):
        command = ["cargo", "run", "-q", "-p", "accelrun-core", "--example", "replay", str(trace)]
        subprocess.run(command, cwd=ROOT, check=True)


def empty(folder: Path) -> None:
    write_empty_tests(folder, 2000)
    suite = Suite(folder)
    median = race(9, xdist=suite("-n", "2"), accelrun=suite("--accel", "-n", "2"))
    ratio("accelrun / xdist", median["accelrun"] / median["xdist"], "at most 1")


def journal(folder: Path) -> None:
    """Each run ends green, so the next one starts its journal anew."""
    write_empty_tests(folder, 20_000)
    suite = Suite(folder, ["--accel", "-n", "2", FORGET])
    suite()()
    median = race(9, without=suite(), journal=suite("--accel-resume=journal.jsonl"))
    ratio("journal / without", median["journal"] / median["without"], "at most 1.03")


def scale(folder: Path) -> None:
    """A conftest reads the binary's peak memory, just before the controller lets it go."""
    probe = (
        "import os\n"
        "def pytest_terminal_summary():\n"
        "    for pid in open(f'/proc/self/task/{os.getpid()}/children').read().split():\n"
        "        print([line for line in open(f'/proc/{pid}/status') if 'VmHWM' in line][0])\n"
    )
    peaks: list[int] = []

    def contender(tests: int) -> Callable[[], float]:
        write_empty_tests(folder / str(tests), tests)
        (folder / str(tests) / "conftest.py").write_text(probe)

        def run() -> float:
            result = runs.pytest(folder / str(tests), ["--accel", "-n", "2"])
            assert result.code == 0 and len(result.verdicts) == tests
            peaks.extend(map(int, re.findall(r"VmHWM:\s*(\d+)", result.output)))
            return result.seconds

        return run

    median = race(3, "", **{str(tests): contender(tests) for tests in (2000, 20_000, 200_000)})
    for fewer, more in pairwise(median):
        ratio(f"{more} / {fewer}", median[more] / median[fewer], "at most 11")
    ratio("the binary's peak, MiB", max(peaks) / 1024, "under 200")


def skips(folder: Path) -> None:
    """A skip runs again only if its test saw fewer devices than the pool has."""
    for sees, flags, target in [("all", [], "0"), ("one", [ONE_DEVICE], "at most 1")]:
        starts: list[int] = []
        for body in ("pass", "if {n} % 5 < 2: pytest.skip()"):
            write_empty_tests(folder, 5000, body)
            run = runs.pytest(folder, ["--accel", FORGET, *flags], real_suites.RIG)
            starts += map(int, re.findall(r"(\d+) workers? started", run.output))
            print(f"  {starts[-1]} worker starts: {run.last_line}")
        rounds = (starts[1] - starts[0]) / max(4, int(CORES))
        ratio(f"with {sees} in view, further rounds of starts", rounds, target)


def timed(*command: str | Path, cwd: Path | None = None) -> Callable[[], float]:
    def run() -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, cwd=cwd, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return run


def exec_cost(folder: Path) -> None:
    os.environ["ACCELRUN_RIG"] = "nvidia:4"
    flock = timed(shutil.which("flock") or "flock", folder / "file", "true")
    median = race(500, flock=flock, accelrun=timed(ACCELRUN, "exec", "--", "true"))
    ratio("accelrun / flock", median["accelrun"] / median["flock"], "at most 2.5")


def exec_gpu(folder: Path) -> None:
    os.environ.pop("ACCELRUN_RIG", None)
    nvml = "import ctypes, time; n = ctypes.CDLL('libnvidia-ml.so.1'); t = time.perf_counter(); "
    nvml += "assert n.nvmlInit_v2() == 0; n.nvmlShutdown(); print(time.perf_counter() - t)"
    median = race(
        50,
        flock=timed("flock", folder / "file", "true"),
        nvml_start=lambda: float(subprocess.check_output([sys.executable, "-c", nvml])),
        accelrun=timed(ACCELRUN, "exec", "--vendor", "nvidia", "--", "true"),
    )
    extra = median["accelrun"] - 2.5 * median["flock"]
    ratio("NVML starts beyond 2.5 flocks", extra / median["nvml_start"], "at most 1")


def handover(folder: Path) -> None:
    """From the last act of one command to the first of the next, with a queue for one device."""
    os.environ["ACCELRUN_RIG"] = "nvidia:1"
    log, script, commands = folder / "log", folder / "stamp.sh", 12
    script.write_text(f"echo $EPOCHREALTIME >>{log}; sleep 0.05; echo $EPOCHREALTIME >>{log}")
    test = "add_test(t{0} bash {1})\nset_tests_properties(t{0} PROPERTIES RESOURCE_GROUPS gpus:1)\n"
    tests = (test.format(index, script) for index in range(commands))
    (folder / "CTestTestfile.cmake").write_text("".join(tests))
    resources = subprocess.check_output([ACCELRUN, "devices", "--ctest"], stderr=subprocess.DEVNULL)
    (folder / "gpus.json").write_bytes(resources)

    def gap(run: Callable[[], float]) -> float:
        log.unlink(missing_ok=True)
        run()
        stamps = [float(line.replace(",", ".")) for line in log.read_text().split()]
        return statistics.median(b - a for a, b in zip(stamps[1::2], stamps[2::2], strict=False))

    ctest = timed("ctest", "-j12", "--resource-spec-file", folder / "gpus.json", cwd=folder)
    ours = timed("sh", "-c", f"{ACCELRUN} exec -- bash {script} 2>/dev/null & " * commands + "wait")
    median = race(9, ctest=lambda: gap(ctest), accelrun=lambda: gap(ours))
    ratio("accelrun / ctest", median["accelrun"] / median["ctest"], "below 1")


def unused(folder: Path) -> None:
    write_empty_tests(folder, 500)
    suite = Suite(folder)
    median = race(21, without=suite("-p", "no:accelrun"), installed=suite())
    ratio("installed / without", median["installed"] / median["without"], "1, within the range")


ROWS: dict[str, Callable[[Path], None]] = {
    "traces": traces,
    "exec": exec_cost,
    "handover": handover,
    "unused": unused,
    "empty": empty,
    "journal": journal,
    "skips": skips,
    "scale": scale,
    **real_suites.ROWS,
    **kept_cache.ROWS,
    **launchers.ROWS,
    **retry_costs.ROWS,
    **fixture_costs.ROWS,
    **slices.ROWS,
    "exec-gpu": exec_gpu,
}

if __name__ == "__main__":
    # Users' modules are compiled once, and so are the benchmarks'.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for row in sys.argv[1:] or [row for row in ROWS if not row.endswith("-gpu")]:
        print(row, flush=True)
        before = dict(os.environ)
        with tempfile.TemporaryDirectory() as scratch:
            # pytest would otherwise spend time on clearing other runs' temporary folders.
            os.environ["TMPDIR"] = scratch
            ROWS[row](Path(scratch))
        os.environ.clear()
        os.environ.update(before)
