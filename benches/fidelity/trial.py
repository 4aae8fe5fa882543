"""Runs one suite in a folder: under plain pytest, then under `--accel` without and with history."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import fakedriver
import fakegpu

from fidelity import outcome
from fidelity.compare import Difference, compare
from fidelity.model import Known, Suite
from fidelity.render import render

DEADLINE = 120
#: Seconds that a test waits for its neighbour, whose worker may still be starting.
PATIENCE = 1.5
RUNS = ("plain", "first", "history")


@dataclass(frozen=True)
class Finding:
    run: str
    differences: list[Difference]

    def __str__(self) -> str:
        run = "with history" if self.run == "history" else "without history"
        return f"{run}: {'; '.join(map(str, self.differences))}"


@dataclass(frozen=True)
class Bench:
    #: The folder of the `pytest` to test.
    programs: Path
    #: Bytecode is kept here, so that nothing is written beside those programs.
    bytecode: Path
    #: The value of `--accel-start`, if any.
    start: str | None = None

    def _env(self, suite: Suite, folder: Path, run: str) -> dict[str, str]:
        pool, own = suite.pool, folder / run
        has_neighbours = run != "plain" and (suite.flags.workers or 0) > pool.size
        paths = [Path(__file__).resolve().parent / "inside", fakedriver.HERE]
        env = {
            "PATH": os.pathsep.join([str(self.programs), os.defpath]),
            "HOME": str(own),
            "COLUMNS": "200",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONPYCACHEPREFIX": str(self.bytecode),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "recorder" if run == "plain" else "recorder,accelrun.plugin",
            "ACCELRUN_LOCK_DIR": str(own / "locks"),
            "FAKEGPU_JOURNAL": str(own / "journal"),
            "FIDELITY_RUN": str(own),
            "FIDELITY_PARENT": str(os.getpid()),
            "FIDELITY_PATIENCE": str(PATIENCE * has_neighbours),
        }
        fakedriver.Driver(env, own, pool.cards, nvml=pool.nvml)
        if pool.mask is not None:
            names = map(fakegpu.uuid if pool.by_uuid else str, pool.mask)
            env["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        return env

    def _command(self, suite: Suite, run: str) -> list[str]:
        flags = [
            "--accel",
            *suite.flags.arguments,
            *[f"--accel-start={self.start}"] * bool(self.start),
        ]
        return [
            str(self.programs / "pytest"),
            *(["-pno:cacheprovider"] if run == "plain" else flags),
        ]

    def _run(self, suite: Suite, known: Known, folder: Path, run: str) -> outcome.Outcome:
        env, command = self._env(suite, folder, run), self._command(suite, run)
        with open(folder / run / "output", "wb") as output:
            process = subprocess.Popen(
                command,
                cwd=folder / "suite",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        code = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = process.wait(DEADLINE)
        finally:
            if code is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return outcome.read(folder / run, code, known)

    def trial(self, suite: Suite, folder: Path) -> Finding | None:
        """The first run that differs, if any. Whatever was in the folder is replaced."""
        project = render(suite)
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "suite").mkdir(parents=True)
        (folder / "suite.json").write_text(suite.to_json())
        for name, text in project.files.items():
            (folder / "suite" / name).write_text(text)
        try:
            plain = self._run(suite, project.known, folder, "plain")
            for run in RUNS[1:]:
                ours = self._run(suite, project.known, folder, run)
                if differences := list(compare(project.known, plain, ours)):
                    return Finding(run, differences)
            return None
        finally:
            shutil.rmtree(self.bytecode / folder.relative_to(folder.anchor), ignore_errors=True)

    def leave_script(self, suite: Suite, folder: Path) -> None:
        """`rerun.sh` repeats the three runs on the folder's files, which may have been edited."""
        lines = ["#!/bin/sh", f"cd {shlex.quote(str(folder / 'suite'))} || exit"]
        lines.append("rm -rf .pytest_cache")
        for run in RUNS:
            env = self._env(suite, folder, run) | {"PYTHONDONTWRITEBYTECODE": "1"}
            words = ["env", "-i", *map("=".join, env.items()), *self._command(suite, run), "-rA"]
            lines += [
                f"echo '#### {run}'; rm -rf ../{run}; mkdir -p ../{run}/driver",
                f'{shlex.join(words)} "$@"; echo "exit $?"',
            ]
        (folder / "rerun.sh").write_text("\n".join(lines) + "\n")
        (folder / "rerun.sh").chmod(0o755)
