"""Runs pytest in a scratch folder, and reads back its time and every test's verdict."""

from __future__ import annotations

import os
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OPTAX = [
    "--pyargs",
    *(
        f"optax.{part}"
        for part in ["losses", "transforms", "tree_utils", "projections", "schedules"]
    ),
]

#: For each test, the kinds of result in its JUnit entry. A pass has none.
Verdicts = dict[str, list[str]]


@dataclass
class Run:
    seconds: float
    code: int
    verdicts: Verdicts
    output: str

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]


def pytest(folder: Path, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> Run:
    junit = folder / "junit.xml"
    junit.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={junit}", *arguments]
    began = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    verdicts: Verdicts = defaultdict(list)
    for case in ET.parse(junit).iter("testcase"):
        kinds = [child for child in case if child.tag in ("failure", "error", "skipped")]
        name = f"{case.get('classname')}::{case.get('name')}"
        verdicts[name] += sorted(kind.get("type", kind.tag) for kind in kinds)
    return Run(seconds, done.returncode, dict(verdicts), done.stdout)


def differences(one: Run, other: Run) -> list[str]:
    found = [f"exit code: {one.code} and {other.code}"] * (one.code != other.code)
    for name in sorted(one.verdicts.keys() | other.verdicts.keys()):
        pair = [run.verdicts.get(name, ["no verdict"]) or ["passed"] for run in (one, other)]
        if pair[0] != pair[1]:
            found.append(f"{name}: {pair[0]} and {pair[1]}")
    return found
