"""Copies what pytest captures to a file, where the binary looks for a variant's lines."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Generator
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.shared.spool import Writer

#: How much of a section a report keeps. A library that logs everything can write far more.
_KEPT_OF_A_SECTION = 1 << 20
_CHUNK = 1 << 20


class CapturedOutput:
    def __init__(self, config: pytest.Config, file: Writer) -> None:
        self._file = file
        self._libc = ctypes.CDLL(None)
        #: The sections copied so far, by `id`. Each report repeats those of the phases before it.
        self._copied: dict[int, str] = {}
        compat.watch_readouterr(config, self._copy_from_fixture)

    def _copy_from_fixture(self, output: str | bytes) -> None:
        if isinstance(output, str):
            self._copy(output)
        elif output:
            self._file.append(output)
            self._file.append(b"\n")

    def _copy(self, text: str) -> None:
        for start in range(0, len(text), _CHUNK):
            self._file.append(text[start : start + _CHUNK].encode(errors="replace"))
        if text:
            self._file.append(b"\n")

    def _flush(self) -> Generator[None, Any, Any]:
        """Flushes after a phase, or native code's `printf` would wait until the worker exits."""
        try:
            return (yield)
        finally:
            self._libc.fflush(None)
            for stream in (sys.__stdout__, sys.__stderr__):
                if stream is not None and not stream.closed:
                    stream.flush()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        return (yield from self._flush())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, Any, Any]:
        return (yield from self._flush())

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._take_sections(report)
        self._copied.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._take_sections(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        result = yield
        self._copied.clear()
        compat.drop_captured_output(item)
        return result

    def _take_sections(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        for index, (title, text) in enumerate(report.sections):
            if not title.startswith(("Captured stdout", "Captured stderr")):
                continue
            if id(text) not in self._copied:
                self._copied[id(text)] = text
                self._copy(text)
            if (cut := len(text) - _KEPT_OF_A_SECTION) > 0:
                report.sections[index] = (title, f"[{cut} characters left out]\n{text[cut:]}")
