"""Runs pytest in a scratch folder, and reads back its time and every test's verdict."""

from __future__ import annotations

import codecs
import os
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    #: The output's length after each piece of it, and the monotonic time at which that came.
    pieces: list[tuple[int, float]] = field(default_factory=list)

    def arrival(self, length: int) -> float:
        """When so much of the output had come."""
        return self.pieces[bisect_left(self.pieces, length, key=lambda piece: piece[0])][1]

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2]


def pytest(folder: Path, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> Run:
    junit = folder / "junit.xml"
    junit.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={junit}", *arguments]
    env = {**os.environ, **(env or {})}
    output, pieces, decoder = "", [], codecs.getincrementaldecoder("utf-8")("replace")
    with tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=errors
        ) as process:
            assert process.stdout
            while piece := os.read(process.stdout.fileno(), 1 << 16):
                output += decoder.decode(piece)
                pieces.append((len(output), time.monotonic()))
        seconds, code = time.perf_counter() - began, process.returncode
        if code not in (0, 1):
            errors.seek(0)
            sys.exit(f"{' '.join(command)} exited with {code}:\n{output}{errors.read()}")
    verdicts: Verdicts = defaultdict(list)
    for case in ET.parse(junit).iter("testcase"):
        kinds = [child for child in case if child.tag in ("failure", "error", "skipped")]
        name = f"{case.get('classname')}::{case.get('name')}"
        verdicts[name] += sorted(kind.get("type", kind.tag) for kind in kinds)
    return Run(seconds, code, dict(verdicts), output, pieces)


def differences(one: Run, other: Run) -> list[str]:
    found = [f"exit code: {one.code} and {other.code}"] * (one.code != other.code)
    for name in sorted(one.verdicts.keys() | other.verdicts.keys()):
        pair = [run.verdicts.get(name, ["no verdict"]) or ["passed"] for run in (one, other)]
        if pair[0] != pair[1]:
            found.append(f"{name}: {pair[0]} and {pair[1]}")
    return found
