"""Notes each execution of a test from inside its process, so that no runner's word is needed.

Generated tests call `note`. For other people's tests, `-p tally` does.
"""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import pytest

LOG = "tally.log"


class Note(NamedTuple):
    time: float
    process: int
    test: str


def note(event: str, test: str | None = None) -> None:
    test = test or os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
    with Path(__file__).with_name(LOG).open("a") as log:
        log.write(f"{event} {time.monotonic()} {os.getpid()} {test}\n")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    note("began", item.nodeid)


def start(folder: Path) -> None:
    """Lets the tests in `folder` import this module, and empties their log."""
    if not (folder / "tally.py").exists():
        shutil.copy(__file__, folder)
    (folder / LOG).write_text("")


def read(folder: Path, event: str) -> list[Note]:
    rows = (line.split(" ", 3) for line in (folder / LOG).read_text().splitlines())
    return [Note(float(at), int(pid), test) for kind, at, pid, test in rows if kind == event]
