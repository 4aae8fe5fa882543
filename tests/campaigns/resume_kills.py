"""Kills runs at random moments, and checks that the resumed run ends as an unbroken one does.

Usage: resume_kills.py [RUNS [FIRST_SEED]]
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PRELUDE = """
import os, time, pytest
def work(seconds):
    with open("../executions", "a") as file: print(os.environ["PYTEST_CURRENT_TEST"], file=file)
    time.sleep(seconds)
@pytest.fixture(scope="module")
def server():
    yield
"""
#: The controller notes each verdict that it has shown.
CONFTEST = """
import os
def pytest_runtest_logfinish(nodeid):
    if "PYTEST_XDIST_WORKER" not in os.environ:
        with open("../shown", "a") as file: print(nodeid, file=file)
"""
SETTINGS = """
[variants.shm]
proof = "via SHM"
[[commands]]
name = "line"
run = "echo 'accelrun.toml::line (call)' >> ../executions"
"""
#: The decorator and the last line of each kind of test.
KINDS = {
    "pass": ("", "pass"),
    "property": ("", "request.node.user_properties.append(('kept', 1))"),
    "fixture": ("@pytest.mark.usefixtures('server')", "pass"),
    "skip": ("", "pytest.skip('not today')"),
    "xfail": ("@pytest.mark.xfail(reason='known')", "assert False"),
    "wide": ("@pytest.mark.accel(devices=2)", "pass"),
    "unmet": ("@pytest.mark.accel(devices=9)", "pass"),
    "variant": ("@pytest.mark.accel(variants=['shm'])", "print('via SHM')"),
    "gang": ("@pytest.mark.accel(ranks=2)", "pass"),
    "fail": ("", "assert False"),
}
WEIGHTS = [24, 4, 8, 4, 3, 2, 1, 1, 1, 1]


def write_suite(project: Path, rng: random.Random) -> None:
    project.mkdir()
    (project / "conftest.py").write_text(CONFTEST)
    (project / "accelrun.toml").write_text(SETTINGS)
    for module in range(3):
        source = PRELUDE
        for number, kind in enumerate(rng.choices(list(KINDS), WEIGHTS, k=10)):
            decorator, last = KINDS[kind]
            source += f"{decorator}\ndef test_{kind}_{number}(request):\n"
            source += f"    work({rng.uniform(0, 0.08):.3f})\n    {last}\n"
        (project / f"test_{module}.py").write_text(source)


def tree(pid: int) -> list[int]:
    children: list[int] = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, task.read_text().split())
    return [pid, *(other for child in children for other in tree(child))]


class Job:
    def __init__(self, home: Path, flags: list[str]) -> None:
        self.home, self._flags = home, flags
        locks = {"ACCELRUN_LOCK_DIR": str(home / "locks"), "TMPDIR": str(home)}
        self._env = {**os.environ, "ACCELRUN_RIG": "nvidia:2:16G", **locks}

    def start(self, *more: str) -> subprocess.Popen[bytes]:
        for name in ("executions", "shown"):
            (self.home / name).write_text("")
        outputs = ["--junitxml=../junit.xml", "--accel-report=../report.json"]
        command = [sys.executable, "-m", "pytest", "--accel", "-q", *outputs, *self._flags, *more]
        with open(self.home / "output", "w") as output:
            return subprocess.Popen(
                command, cwd=self.home / "project", env=self._env, stdout=output, stderr=output
            )

    def lines(self, name: str) -> list[str]:
        return (self.home / name).read_text().replace(" (call)", "").splitlines()

    def ending(self, code: int) -> object:
        """All of it but times, devices and order."""
        cases = []
        for case in ET.parse(self.home / "junit.xml").iter("testcase"):
            parts = [(it.tag, it.get("name"), it.get("message")) for it in case.iter()]
            cases.append(repr((case.get("classname"), parts)))
        report = json.loads((self.home / "report.json").read_text())
        outcomes = sorted((it["id"], it["outcome"], it["reason"]) for it in report["tests"])
        counts = re.sub(r" in [\d.]+s.*", "", self.lines("output")[-1])
        return code, counts, report["complete"], outcomes, sorted(cases)


def kill(process: subprocess.Popen[bytes], rng: random.Random) -> None:
    """As a user, a CI service or the end of a container would."""
    number, whole = rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]), rng.random() < 0.5
    victims = tree(process.pid)
    for pid in victims if whole else victims[:1]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    process.wait()
    deadline = time.monotonic() + 30
    while any(Path(f"/proc/{pid}/cwd").exists() for pid in victims):
        assert time.monotonic() < deadline, "a process outlived the kill"
        time.sleep(0.02)


def trial(seed: int) -> Counter[str]:
    rng, tally = random.Random(seed), Counter[str]()
    flags = ["-n", str(rng.randint(1, 3)), *(["--accel-shard=1/2"] if rng.random() < 0.2 else [])]
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Path(scratch), [*flags, "--cache-clear"])
        write_suite(job.home / "project", rng)
        unbroken, tests = job.ending(job.start().wait()), len(job.lines("shown"))
        green: set[str] = set()
        for kills_left in range(rng.choice([1, 1, 2, 3]), -1, -1):
            process = job.start("--accel-resume=../journal")
            # The moment is some time after a number of verdicts, which may be none.
            after = rng.randrange(tests) if rng.random() < 0.9 else 0
            while kills_left and process.poll() is None and len(job.lines("shown")) < after:
                time.sleep(0.002)
            if kills_left:
                time.sleep(rng.uniform(0, 0.05 if after else 1))
            if was_killed := bool(kills_left) and process.poll() is None:
                kill(process, rng)
                tally["kills"] += 1
            code = process.wait()
            if "started anew" in (output := "\n".join(job.lines("output"))):
                tally["started anew, since" + re.findall("anew, since(.*)", output)[0]] += 1
                green.clear()
            twice = green.intersection(job.lines("executions"))
            # One test stands for a module's fixture whose teardown no try has seen.
            unfinished = {it.partition("::")[0]: it for it in twice if "test_fixture" in it}
            twice -= set(unfinished.values())
            tally["green tests that ran again for a teardown"] += len(unfinished)
            if twice and "test_fail" in output and "(it runs again)" in output:
                tally["tries in which a recheck ran green tests"] += 1
            elif twice:
                print(f"seed {seed}: {sorted(twice)} ran twice\n{output}")
                tally["faults"] += 1
            green.update(it for it in job.lines("shown") if "test_fail" not in it)
            if not was_killed:
                break
        tally["reused results"] += sum(map(int, re.findall(r"reused (\d+) result", output)))
        if (resumed := job.ending(code)) != unbroken:
            print(f"seed {seed} differs:\n{unbroken}\n{resumed}\n{output}")
            tally["faults"] += 1
    return tally


if __name__ == "__main__":
    runs, first = (*map(int, sys.argv[1:]), *(200, 0)[len(sys.argv) - 1 :])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor(3) as threads:
        total = sum(threads.map(trial, range(first, first + runs)), Counter[str]())
    print(f"{runs} runs: {dict(total)}")
    sys.exit(bool(total["faults"]))
