"""The rows that count what failures, skips and dependent tests cost, beside xdist's worksteal."""

from __future__ import annotations

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import runs
import tally
from racing import FORGET, ROOT, Suite, race, ratio
from real_suites import RIG, WITHOUT, peers_env

WORKERS = "4"
ACCELRUN = ("--accel", "-n", WORKERS)
XDIST = (*WITHOUT, "-n", WORKERS, "--dist", "worksteal")
#: One `v` only cancels the `-q` that every run has.
VERBOSE = "-vv"
STANDIN = {"FAKEGPU_CARDS": "4", "PYTHONPATH": str(ROOT / "tests" / "standin")}
FAILS = "tally.note('failed'); assert 1 + 1 == 3"


@dataclass
class Counted:
    """A run, and what its tests noted."""

    run: runs.Run
    began: list[tally.Note]
    failed: list[tally.Note]

    @property
    def code(self) -> int:
        return self.run.code

    @property
    def executions(self) -> int:
        return len(self.began)

    @property
    def extra(self) -> int:
        return self.executions - len(self.run.verdicts)

    @property
    def most(self) -> int:
        """The executions of the test that had most."""
        return max(Counter(note.test for note in self.began).values())

    @property
    def delay(self) -> float:
        """The longest time from a test's first failure to a line that says that it failed."""
        shown: dict[str, float] = {}
        for line in re.finditer(r"(?m)^.*(FAILED|accelrun: failed:).*", self.run.output):
            if test := re.search(r"\w+\.py::\w+", line[0]):
                end = max(line.end(1), line.start() + test.end())
                shown.setdefault(test[0], self.run.arrival(end))
        return max(shown[note.test] - note.time for note in self.failed)

    @property
    def spread(self) -> int:
        """Among how many processes the first executions of a failed test's file were split."""
        file = self.failed[0].test.partition("::")[0]
        first = {note.test: note.process for note in reversed(self.began)}
        return len({process for test, process in first.items() if test.startswith(f"{file}::")})


def counted(folder: Path, *flags: str) -> Counted:
    tally.start(folder)
    env = RIG if "--accel" in flags else peers_env(folder, WORKERS)
    run = runs.pytest(folder, flags, env | STANDIN)
    return Counted(run, tally.read(folder, "began"), tally.read(folder, "failed"))


def race_counted(
    folder: Path, target: str = "none", **contenders: Sequence[str]
) -> dict[str, list[Counted]]:
    """Races first runs with each one's flags. `target` is for accelrun's time over xdist's."""
    suite = Suite(folder)
    results: dict[str, list[Counted]] = {name: [] for name in contenders}

    def run(name: str) -> float:
        results[name].append(counted(folder, *contenders[name], FORGET))
        return suite.check(results[name][-1].run)

    median = race(3, "", **{name: partial(run, name) for name in contenders})
    ratio("accelrun / xdist", median["accelrun"] / median["xdist"], target)
    return results


def worst(label: str, results: dict[str, list[Counted]], figure: str, target: str) -> None:
    """Prints each contender's highest value of one of `Counted`'s figures."""
    highest = {
        name: max(getattr(one, figure) for one in all_of) for name, all_of in results.items()
    }
    listed = ", ".join(f"{name} {round(value, 2)}" for name, value in highest.items())
    print(f"  {label}, in the worst run: {listed} (target: {target})", flush=True)


def write_file(path: Path, bodies: Iterable[str], top: str = "") -> None:
    tests = (
        f"def test_{n:03}():\n    tally.note('began')\n    time.sleep(0.05)\n    {body}\n"
        for n, body in enumerate(bodies)
    )
    path.write_text(f"import time, fakegpu, pytest, tally\n{top}\n{''.join(tests)}")


def write_red_suite(folder: Path, files: int, each: int, failing: Container[int]) -> None:
    for file in range(files):
        numbers = range(file * each, (file + 1) * each)
        bodies = (FAILS if number in failing else "pass" for number in numbers)
        write_file(folder / f"test_{file:02}.py", bodies)


def print_spread(results: list[Counted]) -> None:
    spreads = ", ".join(str(result.spread) for result in results)
    print(f"  accelrun's workers in the failure's file, run by run: {spreads}")


def red(folder: Path, failing: Sequence[int], files: int = 12) -> None:
    write_red_suite(folder, files, 600 // files, failing)
    results = race_counted(
        folder, "at most 1.1", xdist=[*XDIST, VERBOSE], accelrun=[*ACCELRUN, VERBOSE]
    )
    worst("extra executions", results, "extra", "at most 25")
    worst("seconds from a failure to its line", results, "delay", "under 1")
    if len(failing) == 1:
        print_spread(results["accelrun"])


def red_quiet(folder: Path) -> None:
    """Without `-v`, xdist names a failure only at the end."""
    write_red_suite(folder, 12, 50, range(10, 600, 20))
    results = race_counted(folder, "at most 1.1", xdist=XDIST, accelrun=ACCELRUN)
    worst("seconds from a failure to its line", results, "delay", "under 1")


def red_unsplit(folder: Path) -> None:
    """The failure is late in a short file, which comes after other files in its worker."""
    write_red_suite(folder, 40, 5, [68])
    results = race_counted(folder, xdist=XDIST, accelrun=ACCELRUN)
    print_spread(results["accelrun"])
    results["accelrun"] = [result for result in results["accelrun"] if result.spread == 1]
    if results["accelrun"]:
        worst("extra executions where the file was not split", results, "extra", "at most 1")
    else:
        print("  no figure, since the file was split in every run (target: at most 1)")


def unmarked(folder: Path) -> None:
    bodies = [
        *["fakegpu.use(0)"] * 5,
        "pytest.skip('not on this platform')",
        "if fakegpu.count() < 2: pytest.skip('needs 2 devices')",
        "if fakegpu.count() < 4: pytest.skip('needs 4 devices')",
        "if fakegpu.count() < 8: pytest.skip('needs 8 devices')",
        "fakegpu.use(3)",
    ]
    for file in range(10):
        write_file(folder / f"test_{file}.py", bodies * 2)
    results = race_counted(folder, xdist=XDIST, accelrun=ACCELRUN)
    worst("extra executions", results, "extra", "0")
    worst("most executions of one test", results, "most", "1")


def chain(folder: Path) -> None:
    """xdist splits the file and fails, so the verdicts are checked against plain pytest's."""
    bodies = (f"assert {n} in ready; ready.add({n + 1})" for n in range(100))
    write_file(folder / "test_chain.py", bodies, top="ready = {0}")
    suite = Suite(folder)
    contenders = {
        "plain": (*WITHOUT, FORGET),
        "xdist": (*XDIST, FORGET),
        "first_run": (*ACCELRUN, FORGET),
        "second_run": ACCELRUN,
    }
    results: dict[str, list[Counted]] = {name: [] for name in contenders}

    def run(name: str) -> float:
        results[name].append(counted(folder, *contenders[name]))
        return results[name][-1].run.seconds

    race(3, "", **{name: partial(run, name) for name in contenders})
    worst("exit code", results, "code", "0 in both of accelrun's runs")
    worst("executions", results, "executions", "100 in the second run")
    for result in results["plain"] + results["first_run"] + results["second_run"]:
        suite.check(result.run)


def coin_tosses(_folder: Path) -> None:
    command = ["cargo", "run", "--release", "-q", "-p", "accelrun-core", "--example", "coin_tosses"]
    subprocess.run(command, cwd=ROOT, check=True)


ROWS: dict[str, Callable[[Path], None]] = {
    "red-1": partial(red, failing=[330]),
    # A single file must be split among the workers.
    "red-1-split": partial(red, failing=[330], files=1),
    "red-30": partial(red, failing=range(10, 600, 20)),
    "red-300": partial(red, failing=range(1, 600, 2)),
    "red-all": partial(red, failing=range(600)),
    "red-quiet": red_quiet,
    "red-unsplit": red_unsplit,
    "unmarked": unmarked,
    "chain": chain,
    "coin-tosses": coin_tosses,
}
