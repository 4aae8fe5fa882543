"""Stages a host's troubles around one run, and finds what the run left behind.

`python -m fidelity.scene COMMAND...` runs a command in the scene that its environment names.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import fakedriver

from fidelity.model import Scene

#: Seconds for a neighbour to take its place, and for a run's last processes to go.
ARRIVAL, DEPARTURE = 60, 5


def _comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class _Neighbours(contextlib.ExitStack):
    """Jobs of `accelrun exec`, which end with the scene."""

    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__()
        self._env, self._folder = env, Path(env["FIDELITY_RUN"])

    def _start(self, devices: str, *command: str) -> subprocess.Popen[bytes]:
        words = ["accelrun", "exec", f"--devices={devices}", "--", *command]
        job = subprocess.Popen(words, env=self._env, cwd=self._folder, stderr=subprocess.DEVNULL)
        self.callback(job.wait)
        self.callback(job.send_signal, signal.SIGCONT)
        self.callback(job.terminate)
        return job

    def _await(self, what: str, condition: Callable[[], object]) -> None:
        if not _comes_true(condition, ARRIVAL):
            raise TimeoutError(f"the scene's {what} never took its place")

    def _jobs(self, *lists: str) -> int:
        status = subprocess.check_output(["accelrun", "status", "--json"], env=self._env)
        return sum(len(json.loads(status)[name]) for name in lists)

    def hold(self) -> None:
        self._start("1", sys.executable, "-c", "import stage; stage.hold()")
        self._await("holder", (self._folder / "held").exists)

    def stop_a_waiter(self) -> None:
        """On MIG slices `all` is one slice, so jobs are started until one has to wait."""
        jobs: list[subprocess.Popen[bytes]] = []
        while not self._jobs("queue"):
            jobs.append(self._start("all", "sleep", "600"))
            self._await("waiter", lambda: self._jobs("holders", "queue") == len(jobs))
        jobs.pop().send_signal(signal.SIGSTOP)
        for blocker in jobs:
            blocker.terminate()
            blocker.wait()


@contextlib.contextmanager
def staged(env: Mapping[str, str]) -> Iterator[None]:
    scene = Scene(**json.loads(env["FIDELITY_SCENE"]))
    driver = fakedriver.Faults(Path(env["FAKEGPU_STATE"]))
    with _Neighbours(env) as neighbours:
        if scene.stopped_waiter:
            neighbours.stop_a_waiter()
        if scene.holder:
            neighbours.hold()
        if scene.outsider:
            driver.outsider(*scene.outsider)
        for fault, card in scene.bad_cards:
            getattr(driver, fault)(card)
        yield


def _working_in(folder: Path) -> dict[int, str]:
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def end_survivors(folder: Path) -> list[str]:
    """The names of a run's processes that outlived it. Only they work in its suite's folder."""
    folder = folder.resolve()
    if _comes_true(lambda: not _working_in(folder), DEPARTURE):
        return []
    survivors = _working_in(folder)
    for pid in survivors:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return list(survivors.values())


if __name__ == "__main__":
    with staged(os.environ):
        parent = {"FIDELITY_PARENT": str(os.getpid())}
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | parent))
