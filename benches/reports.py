"""Times `accelrun merge` and the page at size, and weighs the binary in a run that writes reports.

Usage: reports.py merge | page | memory [TESTS]
"""

from __future__ import annotations

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SHARDS = 64
RUNS = 5
RIG = {**os.environ, "ACCELRUN_RIG": "nvidia:8:80G"}
PYTEST = [sys.executable, "-m", "pytest", "-q", "--accel", "-p", "no:cacheprovider"]
#: Zooms in and out again, a step in each frame, and gives the times between frames.
FRAMES = """
    const done = arguments[0], times = [];
    (function step(now) {
        if (now) times.push(now);
        if (times.length > 120) return done(times.slice(1).map((time, i) => time - times[i]));
        zoom(times.length % 40 < 20 ? 0.8 : 1.25);
        requestAnimationFrame(step);
    })();
"""
SEARCH = """
    const began = performance.now();
    byId("search").value = "case_12";
    search();
    draw();
    return performance.now() - began;
"""


def write_shards(folder: Path, tests: int, shards: int) -> list[str]:
    """A real run's report, with made-up tests in it: one in 100 fails, and one in 20 is skipped."""
    (folder / "test_seed.py").write_text("def test_it(): pass\n")
    seed = [*PYTEST, "--accel-shard=1/1", "--accel-report=seed.json"]
    subprocess.run(seed, cwd=folder, env=RIG, check=True, capture_output=True)
    report: dict[str, Any] = json.loads((folder / "seed.json").read_text())
    (model,), (run,), dice = report["tests"], report["runs"], random.Random(9)
    names = []
    for index in range(shards):
        clocks = {device["id"]: 1.0 for device in report["pool"]["devices"]}
        report["tests"] = []
        for number in range(index, tests, shards):
            device, seconds = min(clocks, key=clocks.__getitem__), dice.lognormvariate(-2, 1)
            name = f"tests/ops/test_module_{number // 500}.py::TestOps::test_case_{number}[float32]"
            test = {**model, "id": name, "devices": [device], "seconds": round(seconds, 4)}
            test["start"] = round(clocks[device], 4)
            clocks[device] += seconds
            if number % 100 == 7:
                test |= {"outcome": "failed", "reason": "AssertionError", "text": "E  line\n" * 200}
            elif number % 20 == 0:
                test |= {"outcome": "skipped", "reason": "needs a network", "allowed": True}
            report["tests"].append(test)
        run |= {"uid": str(index), "planned": len(report["tests"]), "seconds": max(clocks.values())}
        run["shard"] |= {"index": index + 1, "count": shards}
        names.append(f"{index + 1}.json")
        (folder / names[-1]).write_text(json.dumps(report))
    return names


def merge(folder: Path, tests: int = 200_000) -> None:
    print(f"accelrun merge of {SHARDS} shards into a report, a page, JUnit and a new history")
    print(f"(medians of {RUNS})\n  tests   wall s    CPU s   peak MiB")
    outputs = ["--report=all", "--html=all.html", "--junit=all.xml", "--history=history"]
    for size in (tests // 10, tests):
        command = ["accelrun", "merge", *write_shards(folder, size, SHARDS), *outputs]
        samples = []
        for _ in range(RUNS):
            (folder / "history").unlink(missing_ok=True)
            began = time.perf_counter()
            with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
                assert child.stdout and f"\n{size // 100} failed," in child.stdout.read()
                usage = os.wait4(child.pid, 0)[2]
            cpu = usage.ru_utime + usage.ru_stime
            samples.append((time.perf_counter() - began, cpu, usage.ru_maxrss / 1024))
        wall, cpu, peak = map(statistics.median, zip(*samples, strict=True))
        print(f"{size:7} {wall:8.3f} {cpu:8.3f} {peak:10.0f}")


def page(folder: Path, tests: int = 50_000) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests" / "helpers"))
    from browser import chromium, settle  # type: ignore[import-not-found]

    (report,) = write_shards(folder, tests, 1)
    subprocess.run(["accelrun", "report", report, "--html=run.html"], cwd=folder, check=True)
    with chromium() as driver:
        began = time.perf_counter()
        driver.get((folder / "run.html").as_uri())
        settle(driver)
        opened = time.perf_counter() - began
        driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        frames = sorted(driver.execute_async_script(FRAMES))
        metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        busy = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
        searched = driver.execute_script(SEARCH)
    size = (folder / "run.html").stat().st_size / 2**20
    print(f"page of {tests} tests on 8 devices, {size:.1f} MiB, in Chromium without a GPU:")
    print(f"  opens in {opened:.2f} s; a search takes {searched:.0f} ms")
    median, slow = statistics.median(frames), frames[len(frames) * 95 // 100]
    print(f"  a frame while zooming: median {median:.1f} ms, 95th percentile {slow:.1f} ms")
    print(f"  the page's own thread works {1000 * busy / len(frames):.1f} ms of CPU time in each")


def memory(folder: Path, tests: int = 200_000) -> None:
    """Two real runs: the second is a shard, split by the history that the first one left."""
    source = "import pytest\n@pytest.mark.parametrize('n', range(1000))\ndef test_case(n): pass\n"
    (folder / "tests/operators").mkdir(parents=True)
    for number in range(tests // 1000):
        (folder / f"tests/operators/test_elementwise_module_{number}.py").write_text(source)
    command = [*PYTEST, "-n1", "--accel-report=run.json", "--accel-html=run.html"]
    for flags in ([], ["--accel-shard=1/50"]):
        line = [*command, "--accel-history=history.json", *flags]
        with subprocess.Popen(line, cwd=folder, env=RIG, stdout=subprocess.DEVNULL) as run:
            peak, binary = 0, ""
            while run.poll() is None:
                binary = binary or binary_of(run.pid)
                peak = max(peak, peak_kib(binary))
                time.sleep(0.05)
        report = json.loads((folder / "run.json").read_text())
        assert run.returncode == 0 and report["complete"]
        print(f"{len(report['tests'])} of {tests} tests, with report and page: {peak >> 10} MiB")


def binary_of(pid: int) -> str:
    found = subprocess.run(["pgrep", "-P", str(pid), "accelrun"], capture_output=True, text=True)
    return found.stdout.strip()


def peak_kib(pid: str) -> int:
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        return 0


if __name__ == "__main__":
    benchmarks = {"merge": merge, "page": page, "memory": memory}
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in benchmarks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        RIG["ACCELRUN_LOCK_DIR"] = f"{scratch}/locks"
        benchmarks[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
