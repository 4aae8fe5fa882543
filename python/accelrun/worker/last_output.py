"""Keeps what the running test has written in named files, which outlast a crash.

pytest captures into memory and into files that have no name. The binary reads this folder's files
in the order of their names, if the worker ends in a test.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from io import FileIO
from os import dup2, get_inheritable

import pytest

from accelrun import _pytest_compat as compat

#: The size at which a file of log lines starts over. It is a little more than the binary reads.
_MAX_BYTES = 1 << 20


class _File:
    def __init__(self, path: str) -> None:
        self._file = FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+", closefd=False)

    def take_over(self, *fds: int) -> None:
        for fd in fds:
            dup2(self._file.fileno(), fd, get_inheritable(fd))

    def append(self, text: str) -> None:
        if self._file.tell() > _MAX_BYTES:
            self.clear()
        with contextlib.suppress(OSError):  # A full disk is not the logging test's fault.
            self._file.write(text[-_MAX_BYTES:].encode(errors="replace") + b"\n")

    def clear(self) -> None:
        if self._file.tell():
            self._file.seek(0)
            self._file.truncate()


class LastOutput:
    def __init__(self, config: pytest.Config, folder: str) -> None:
        os.mkdir(folder, 0o700)
        self._config = config
        self._earlier, self._log = _File(f"{folder}/0.earlier"), _File(f"{folder}/1.log")
        self._of_capfd = {stream: _File(f"{folder}/3.capfd.{stream}") for stream in (1, 2)}
        for stream, fd in compat.capture_descriptors(config, of_fixture=False).items():
            _File(f"{folder}/2.stream.{stream}").take_over(fd)
        compat.watch_log(config, self._log.append)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Keeps the output of the finished phases. A subtest reports in the middle of one."""
        if compat.is_subtest(report):
            return
        for file in (self._earlier, self._log, *self._of_capfd.values()):
            file.clear()
        for _, text in report.sections if report.when != "teardown" else ():
            self._earlier.append(text)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        for stream, fd in compat.capture_descriptors(self._config, of_fixture=True).items():
            self._of_capfd[stream].take_over(fd, stream)
        return (yield)
