"""The first release and this accelrun share one lock folder, and must never share a device.

Usage: take_turns.py RELEASED_BINARY [NEW_BINARY]

Each scene is played twice, with the parts exchanged. The referee is a file that the commands
themselves write to, so it relies on neither ledger.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

DEVICES, GIB = 3, 16
DEADLINE = 60
TIMED_OUT = 124
CROWD = 120
#: Arguments: a name, the GiB that it was promised, and a command to run while it holds them.
USE = """
echo "+ $1 $2 $CUDA_VISIBLE_DEVICES $MASTER_PORT $$" >>"$JOURNAL"
name=$1; shift 2; "$@"; code=$?
echo "- $name" >>"$JOURNAL"; exit $code
"""


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


class Stage:
    """One lock folder, and the jobs on it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.journal = folder / "journal"
        self.journal.touch()
        self.jobs: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {
            "PATH": os.environ["PATH"],
            "JOURNAL": str(self.journal),
            "ACCELRUN_RIG": f"nvidia:{DEVICES}:{GIB}G",
            "ACCELRUN_LOCK_DIR": str(folder / "locks"),
        }

    def start(self, name: str, command: list[str]) -> subprocess.Popen[bytes]:
        self.jobs[name] = subprocess.Popen(
            command, cwd=self.folder, env=self.env, stderr=subprocess.DEVNULL
        )
        return self.jobs[name]

    def lines(self) -> list[list[str]]:
        return [line.split() for line in self.journal.read_text().split("\n")[:-1]]

    def begun(self) -> dict[str, int]:
        """The pid of each command that got its lease, in that order."""
        return {line[1]: int(line[-1]) for line in self.lines() if line[0] == "+"}

    def hold(self, binary: str, name: str, devices: int, gib: int = GIB) -> None:
        self.start(name, leased(binary, name, devices, gib, until_released(name)))
        wait_for(lambda: name in self.begun())

    def queue(self, binary: str, name: str, devices: int) -> None:
        waiting = len(self.status(binary)["queue"])
        self.start(name, leased(binary, name, devices, GIB, ["sleep", "0.05"]))
        wait_for(lambda: len(self.status(binary)["queue"]) > waiting)

    def release(self, name: str) -> None:
        (self.folder / f"{name}.end").touch()

    def succeed(self, *names: str) -> None:
        assert [self.jobs[name].wait(DEADLINE) for name in names] == [0] * len(names)

    def fits(self, binary: str, devices: int, gib: int = GIB) -> bool:
        name = f"try{len(self.jobs)}"
        command = leased(binary, name, devices, gib, ["true"], "--wait=0")
        code = self.start(name, command).wait(DEADLINE)
        assert code in (0, TIMED_OUT), code
        return code == 0

    def status(self, binary: str) -> Any:
        status = json.loads(subprocess.check_output([binary, "status", "--json"], env=self.env))
        for job in status["holders"] + status["queue"]:
            del job["age_seconds"]
        return status

    def agreed(self, one: str, other: str) -> list[tuple[str, int, bool]]:
        """The holders and waiters, which both binaries must show alike."""
        status = self.status(one)
        assert status == self.status(other)
        jobs = status["holders"] + status["queue"]
        return [(job["state"], job["count"], job["nested"]) for job in jobs]

    def note_end(self, name: str) -> None:
        """For a command that is about to be killed, and so cannot say that it has ended."""
        with self.journal.open("a") as journal:
            journal.write(f"- {name}\n")

    def overlaps(self) -> list[str]:
        """The moments at which a device was overbooked, or a port was given twice."""
        running: dict[str, tuple[int, list[str], str]] = {}
        found = []
        for sign, name, *facts in self.lines():
            if sign == "-":
                running.pop(name, None)
                continue
            running[name] = int(facts[0]), facts[1].split(","), facts[2]
            uses = running.values()
            booked = [sum(gib for gib, on, _ in uses if it in on) for it in running[name][1]]
            if max(booked) > GIB or len({port for _, _, port in uses}) < len(uses):
                found.append(str(running))
        return found

    def close(self) -> None:
        for name, job in self.jobs.items():
            self.release(name)
            job.terminate()
            job.wait()


def leased(
    binary: str, name: str, devices: int, gib: int, work: list[str], *more: str
) -> list[str]:
    flags = [f"--devices={devices}", *([f"--memory={gib}G"] if gib < GIB else []), *more]
    return [binary, "exec", *flags, "--", "sh", "-c", USE, "sh", name, str(gib), *work]


def until_released(name: str) -> list[str]:
    return ["sh", "-c", f"until [ -e {name}.end ] || [ ! -e journal ]; do sleep 0.02; done"]


def whole_devices(stage: Stage, one: str, other: str) -> None:
    stage.hold(one, "two", 2)
    assert stage.fits(other, 1) and not stage.fits(other, 2) and not stage.fits(other, 2, gib=1)
    assert stage.agreed(one, other) == [("holding", 2, False)]
    stage.release("two")
    stage.succeed("two")
    assert stage.fits(other, DEVICES)


def shares(stage: Stage, one: str, other: str) -> None:
    stage.hold(one, "ten", DEVICES, gib=10)
    assert not stage.fits(other, 1) and not stage.fits(other, 1, gib=7)
    stage.hold(other, "six", DEVICES, gib=6)
    assert not stage.fits(one, 1, gib=1)
    assert stage.agreed(one, other) == [("holding", DEVICES, False)] * 2


def a_queue(stage: Stage, one: str, other: str) -> None:
    """The narrow waiter would fit at once, and must not pass the wide one before it."""
    stage.hold(one, "first", 1)
    stage.queue(other, "wide", DEVICES)
    stage.queue(one, "narrow", 1)
    stage.queue(other, "last", DEVICES)
    assert [count for _, count, _ in stage.agreed(one, other)] == [1, DEVICES, 1, DEVICES]
    stage.release("first")
    stage.succeed("first", "wide", "narrow", "last")
    assert list(stage.begun()) == ["first", "wide", "narrow", "last"]


def nested_leases(stage: Stage, one: str, other: str) -> None:
    """The outer command is not in the journal, since the inner ones use its devices."""
    inner = [
        shlex.join(leased(binary, name, 1, GIB, until_released(name)))
        for binary, name in [(other, "a"), (one, "b"), (other, "c")]
    ]
    stage.start(
        "outer", [one, "exec", "--devices=2", "--", "sh", "-c", " & ".join([*inner, "wait"])]
    )
    wait_for(lambda: len(stage.begun()) == 2 and stage.status(one)["queue"])
    expected = [("holding", 1, True)] * 2 + [("holding", 2, False), ("waiting", 1, True)]
    assert sorted(stage.agreed(one, other)) == expected
    assert stage.fits(other, 1) and not stage.fits(other, 2)
    for name in "abc":
        stage.release(name)
    stage.succeed("outer")
    assert stage.begun().keys() >= set("abc")


def a_killed_holder_and_waiter(stage: Stage, one: str, other: str) -> None:
    stage.hold(one, "holder", DEVICES)
    stage.queue(one, "waiter", DEVICES)
    stage.queue(other, "heir", DEVICES)
    stage.jobs["waiter"].kill()
    wait_for(lambda: len(stage.status(other)["queue"]) == 1)
    stage.note_end("holder")
    stage.jobs["holder"].kill()
    stage.succeed("heir")
    assert not is_running(stage.begun()["holder"]) and "waiter" not in stage.begun()


def a_killed_keeper(stage: Stage, one: str, other: str) -> None:
    """With its owner gone too the command lives on, and only its record keeps its devices."""
    command = leased(one, "orphan", DEVICES, GIB, until_released("orphan"))
    drop_locks = "import os, sys; os.closerange(3, 1024); os.execvp(sys.argv[1], sys.argv[1:])"
    at = command.index("--") + 1
    stage.start("orphan", [*command[:at], sys.executable, "-c", drop_locks, *command[at:]])
    wait_for(stage.begun)
    pids = [stage.jobs["orphan"].pid, int(stat(stage.begun()["orphan"])[1])]
    # Stopped first, so that neither sees the other die and ends the command.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    wait_for(lambda: not any(map(is_running, pids)))
    stage.queue(other, "heir", 1)
    assert stage.agreed(one, other) == [("orphaned", DEVICES, False), ("waiting", 1, False)]
    stage.release("orphan")
    stage.succeed("heir")


def a_crowd(stage: Stage, one: str, other: str) -> None:
    dice = random.Random(1)
    needs = [(dice.randint(1, DEVICES), dice.choice([4, 6, 10, GIB])) for _ in range(CROWD)]

    def play(number: int) -> int:
        command = leased([one, other][number % 2], str(number), *needs[number], ["sleep", "0.02"])
        return stage.start(str(number), command).wait(DEADLINE)

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(play, range(CROWD))) == [0] * CROWD
    assert len(stage.begun()) == CROWD and stage.agreed(one, other) == []


def two_lock_folders(stage: Stage, one: str, other: str) -> None:
    """The referee's own check: binaries that do not see each other must be caught."""
    stage.hold(one, "here", DEVICES)
    stage.env["ACCELRUN_LOCK_DIR"] += "-apart"
    assert stage.fits(other, 1)


def stat(pid: int) -> list[str]:
    """Its state, its parent, and so on."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except OSError:
        return ["Z"]


def is_running(pid: int) -> bool:
    return stat(pid)[0] != "Z"


def main(released: str, new: str = "accelrun") -> None:
    binaries = {"released": os.path.abspath(released), "new": new}
    scenes = [whole_devices, shares, a_queue, nested_leases, a_killed_holder_and_waiter]
    for scene in [*scenes, a_killed_keeper, a_crowd, two_lock_folders]:
        for one, other in [("released", "new"), ("new", "released")]:
            print(f"{scene.__name__.replace('_', ' ')}, {one} first: ", end="", flush=True)
            with (
                tempfile.TemporaryDirectory() as folder,
                contextlib.closing(Stage(Path(folder))) as stage,
            ):
                scene(stage, binaries[one], binaries[other])
                overlaps = stage.overlaps()
                print(f"{len(stage.begun())} leases, {len(overlaps)} overlaps")
                assert bool(overlaps) == (scene is two_lock_folders), overlaps


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
