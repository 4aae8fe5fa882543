"""Snapshots of what a command prints, each in a text file. `make snapshots` rewrites them."""

import re

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

#: What differs from run to run, or from host to host, and what stands in its place.
MASKS = [
    (r"\d+\.\d+ ?s\b( \(\d+:\d\d:\d\d\))?", "[TIME]"),
    (r"\(\d+%\)", "([PERCENT])"),
    (r"\d+ workers? started( \(\d+ forked\))?", "[WORKERS] started"),
    (r"thread 0x[0-9a-f]+( \[.*\])?", "thread [ID]"),
    (r"pid \d+ \(.*?\)", "pid [PID] ([STATE])"),
    # Whether there is advice depends on how long the run took.
    (r"^to save the most time: .*\n", ""),
    # The length of pytest's rules depends on the time that they hold.
    (r"^([=_-])\1+ (.*) \1+$", r"\1\1\1 \2 \1\1\1"),
    # pytest's progress marks race with accelrun's lines about failures.
    (r"^[.sxFE ]*\[ *\d+%\]\n|^[.sxFE]+\n", ""),
]


class TextFile(SingleFileSnapshotExtension):
    file_extension = "txt"
    _write_mode = WriteMode.TEXT


@pytest.fixture
def snapshot(snapshot):
    """syrupy's fixture, with a file for each snapshot."""
    return snapshot.use_extension(TextFile)


def transcript(lab, *command):
    """Runs a command in the lab, and gives its line, its masked output and its exit code."""
    result = lab.run(*command, env={"COLUMNS": "120"})
    text = result.out + (f"[stderr]\n{result.err}" if result.err else "")
    text = text.replace(str(lab.project), "[PROJECT]")
    for pattern, mask in MASKS:
        text = re.sub(pattern, mask, text, flags=re.M)
    return f"$ {' '.join(command)}\n{text.rstrip()}\n[exit code {result.code}]\n"
