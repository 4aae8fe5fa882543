"""Finds and starts the binary."""

from __future__ import annotations

import argparse
import contextlib
import os
import socket
import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from accelrun import options
from accelrun.channel import VERSION, Channel, Closed


class Refusal(Exception):
    """The binary's answer was an error."""

    def __init__(self, text: str, usage: bool) -> None:
        super().__init__(text)
        self.usage = usage

    def for_pytest(self, code: pytest.ExitCode = pytest.ExitCode.TESTS_FAILED) -> Exception:
        text = f"accelrun: {self}"
        return pytest.UsageError(text) if self.usage else pytest.exit.Exception(text, code)


def find() -> Path:
    """The binary of the same wheel as this package. One on PATH could be of another version."""
    site = Path(__file__).parent.parent
    folders = [
        site / "bin",  # pip install --target
        site.parent.parent.parent / "bin",  # a virtual environment, --user or --prefix
        Path(sysconfig.get_path("scripts")),
    ]
    for folder in folders:
        if (folder / "accelrun").is_file():
            return folder / "accelrun"
    looked = ", ".join(map(str, folders))
    raise Refusal(f"the binary is not in {looked}; install the wheel again", usage=False)


class Binary(Channel):
    """The binary, greeted. It has a session of its own, so that it outlives a Ctrl-C."""

    def __init__(
        self,
        config: pytest.Config,
        asked: argparse.Namespace,
        caller: Mapping[str, Any] | None = None,
    ) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.settimeout(None)
        super().__init__(self._socket.fileno())
        with theirs:
            self._process = subprocess.Popen(
                [find(), "serve", str(theirs.fileno())],
                cwd=config.invocation_params.dir,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._owner = os.getpid()
        config.add_cleanup(self.close)
        hello = {
            "version": VERSION,
            "folders": [str(config.invocation_params.dir), str(config.rootpath)],
            "vendor": asked.accel_vendor,
            "require": asked.accel_require,
            "variants": options.variants(asked),
            "caller": caller,
        }
        self.welcome: dict[str, Any] = self._exchange(hello)

    def ask(self, kind: str, /, **fields: object) -> Any:
        return self._exchange({kind: fields})

    def _exchange(self, message: object) -> Any:
        try:
            self.write(message)
            kind, fields = self.receive()
        except Closed:
            raise Refusal(self.last_words(), usage=False) from None
        if kind == "error":
            raise Refusal(**fields)
        return fields

    def last_words(self) -> str:
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"the scheduler {how}"

    def close(self) -> None:
        """The binary then ends every worker, and exits once their devices are free."""
        if os.getpid() == self._owner:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            self._process.wait()

    def has_failed(self) -> bool:
        return bool(self._process.returncode)
