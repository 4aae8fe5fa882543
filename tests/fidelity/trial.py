"""Runs one suite in a folder: under plain pytest, then under `--accel` without and with history."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import fakedriver
import fakegpu

from fidelity import outcome, referee, scene
from fidelity.compare import compare
from fidelity.cost import excesses
from fidelity.exceptions import Evidence
from fidelity.model import CARD_MIB, Difference, Known, Pool, Scene, Suite, Trait
from fidelity.render import render, traits

HERE = Path(__file__).resolve().parent
DEADLINE = 120
#: Seconds that a test waits for its neighbour, whose worker may still be starting.
PATIENCE = 0.7
#: The same beside a hang, where every test may have a deadline of 2 s.
PATIENCE_BESIDE_A_HANG = 0.3


@dataclass
class Result:
    #: Those of the first run that differed.
    differences: list[Difference] = field(default_factory=list)
    run: str = ""
    #: The numbers of the exceptions that applied.
    exceptions: set[int] = field(default_factory=set)

    def __str__(self) -> str:
        run = "with history" if self.run == "history" else "without history"
        kinds: dict[str, list[Difference]] = {}
        for difference in self.differences:
            kinds.setdefault(difference.kind, []).append(difference)
        shown = [f"{it[0]}" + f" (and {len(it) - 1} more)" * (len(it) > 1) for it in kinds.values()]
        return f"{run}: {'; '.join(shown)}"


def _runs(suite: Suite) -> list[str]:
    return ["plain", "first", *["history"] * suite.twice]


def _rig(pool: Pool) -> str:
    older, newer = {"name": "Old", "arch": "5.2"}, {"name": "New", "arch": "8.6"}
    devices = [
        {"id": f"card-{card}", "selector": str(card), "memory_mib": CARD_MIB}
        | (older if card in pool.older else newer)
        for card in range(pool.cards)
    ]
    return json.dumps({"vendor": "nvidia", "devices": devices})


@dataclass(frozen=True)
class Bench:
    #: The folder of the `pytest` to test.
    programs: Path
    #: Bytecode is kept here, so that nothing is written beside those programs.
    bytecode: Path
    #: The value of `--accel-start`, if any.
    start: str | None = None
    #: Seconds after which a run counts as one that does not end.
    deadline: float = DEADLINE

    def _env(self, suite: Suite, known: Known, folder: Path, run: str) -> dict[str, str]:
        pool, own = suite.pool, folder / run
        alone = pool.size if Trait.NEIGHBOURS in traits(suite) else 1
        has_neighbours = run != "plain" and (suite.flags.workers or 0) > alone
        patience = PATIENCE_BESIDE_A_HANG if known.hangs else PATIENCE
        paths = [HERE / "inside", HERE.parent, fakedriver.HERE]
        env = {
            "PATH": os.pathsep.join([str(self.programs), os.defpath]),
            "HOME": str(own),
            "TMPDIR": str(own / "tmp"),
            "COLUMNS": "200",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONPYCACHEPREFIX": str(self.bytecode),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "recorder" if run == "plain" else "recorder,accelrun.plugin",
            "ACCELRUN_LOCK_DIR": str(own / "locks"),
            "ACCELRUN_BUSY_TIMEOUT": "2",
            "FAKEGPU_JOURNAL": str(own / "journal"),
            "FIDELITY_RUN": str(own),
            "FIDELITY_PARENT": str(os.getpid()),
            "FIDELITY_PATIENCE": str(patience * has_neighbours),
            "FIDELITY_SCENE": json.dumps(asdict(Scene() if run == "plain" else known.scene)),
        }
        mib = CARD_MIB * max(pool.slices, 1)
        fakedriver.Driver(env, own, pool.cards, mib=mib, slices=pool.slices, nvml=pool.nvml)
        (own / "tmp").mkdir(exist_ok=True)
        if pool.older:
            (folder / "rig.json").write_text(_rig(pool))
            env["ACCELRUN_RIG"] = str(folder / "rig.json")
        if pool.mask is not None:
            names = map(fakegpu.uuid if pool.by_uuid else str, pool.mask)
            env["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        return env

    def _command(self, suite: Suite, known: Known, run: str) -> list[str]:
        flags = [
            "--accel",
            f"--accel-report=../{run}/report.json",
            *suite.flags.arguments,
            *known.arguments,
            *[f"--accel-start={self.start}"] * bool(self.start),
        ]
        return [
            str(self.programs / "pytest"),
            *(referee.arguments(known) if run == "plain" else flags),
        ]

    def _run(self, suite: Suite, known: Known, folder: Path, run: str) -> outcome.Outcome:
        env = self._env(suite, known, folder, run)
        with scene.staged(env), open(folder / run / "output", "wb") as output:
            process = subprocess.Popen(
                self._command(suite, known, run),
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
                    code = process.wait(self.deadline)
            finally:
                if code is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                survivors = scene.end_survivors(folder / "suite")
        found = outcome.read(folder / run, code, known)
        found.left_behind += survivors
        found.left_behind += ["a build's lock" for _ in (folder / run).glob("*.build")]
        if run == "plain":
            referee.Referee(known, folder / "suite", env, self.deadline).complete(found)
        return found

    def trial(self, suite: Suite, folder: Path) -> Result:
        """Stops at the first run that differs. Whatever was in the folder is replaced."""
        project = render(suite)
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "suite").mkdir(parents=True)
        (folder / "suite.json").write_text(suite.to_json())
        for name, text in project.files.items():
            (folder / "suite" / name).write_text(text)
        try:
            plain = self._run(suite, project.known, folder, "plain")
            result, before = Result(), None
            for result.run in _runs(suite)[1:]:
                ours = self._run(suite, project.known, folder, result.run)
                evidence = Evidence(suite, project.known, plain, ours)
                result.differences, exceptions = compare(evidence)
                result.differences += excesses(evidence, before)
                result.exceptions |= exceptions
                if result.differences:
                    break
                before = ours
            return result
        finally:
            shutil.rmtree(self.bytecode / folder.relative_to(folder.anchor), ignore_errors=True)

    def leave_script(self, suite: Suite, folder: Path) -> None:
        """`rerun.sh` repeats the runs on the folder's files, which may have been edited."""
        lines = ["#!/bin/sh", f"cd {shlex.quote(str(folder / 'suite'))} || exit"]
        lines.append("rm -rf .pytest_cache")
        known = render(suite).known
        for run in _runs(suite):
            env = self._env(suite, known, folder, run) | {"PYTHONDONTWRITEBYTECODE": "1"}
            python = ["env", "-i", *map("=".join, env.items()), sys.executable, "-m"]
            words = [*python, "fidelity.scene", *self._command(suite, known, run), "-rA"]
            lines += [
                f"echo '#### {run}'; rm -rf ../{run}; mkdir -p ../{run}/driver ../{run}/tmp",
                f'{shlex.join(words)} "$@"; echo "exit $?"',
            ]
            if run == "plain" and (known.gangs or known.commands):
                lines.append(shlex.join([*python, "fidelity.referee"]))
        (folder / "rerun.sh").write_text("\n".join(lines) + "\n")
        (folder / "rerun.sh").chmod(0o755)
