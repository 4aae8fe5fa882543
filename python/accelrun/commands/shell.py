"""Has the binary run a command's line."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from accelrun._record import Record, from_json
from accelrun.commands import scripts
from accelrun.protocol import CommandRun, Outcome, to_json
from accelrun.shared import binary


class Verdict(Record):
    outcome: Outcome
    message: str
    #: The end of the output, safe for a terminal.
    output: str
    #: The stacks of the ranks that had to be ended.
    stacks: str


def run(
    line: str, order: CommandRun, copy: str | None, folder: Path, config: pytest.Config
) -> Verdict:
    env = {**os.environ, "PWD": str(folder)}
    env.pop("PYTEST_CURRENT_TEST", None)
    order.env.apply(env)
    with contextlib.nullcontext() if config.option.capture == "no" else _own_stdout():
        server = scripts.servers(config).prepare(line, env, folder) if order.may_fork else None
        job = to_json({"line_options": order.line_options, "server": server, "copy": copy})
        done = subprocess.run(
            [binary.find(), "run-line", job, line],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[] if server is None else [server],
        )
    if done.returncode:
        scripts.servers(config).close()
        cause = done.stderr.decode(errors="replace").strip() or f"status {done.returncode}"
        message = f"accelrun's process for the command was ended ({cause})"
        return Verdict(outcome="failed", message=message, output="", stacks="")
    return from_json(Verdict, json.loads(done.stderr))


@contextlib.contextmanager
def _own_stdout() -> Iterator[None]:
    """Points stdout at a file of its own, whose end the binary shows at a deadline.

    pytest then need not read all of a command's output.
    """
    usual = os.dup(1)
    try:
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), 1)
        yield
    finally:
        os.dup2(usual, 1)
        os.close(usual)
