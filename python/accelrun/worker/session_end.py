"""Finds out whether a plugin or conftest would fail the run at the end of a worker's session."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from accelrun import _pytest_compat as compat
from accelrun.shared.reports import Report, failures_among


class SessionEnd:
    def __init__(self) -> None:
        #: The number of failures that pytest has counted by itself. Those are the binary's to
        #: judge.
        self._reported = 0
        self._passes: list[pytest.TestReport] = []
        #: What the session would end with, if no plugin had its say.
        self._status: int | None = None
        self._summary = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: Report) -> None:
        self._reported += len(failures_among([report]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reported += len(failures_among([report]))
        if report.passed and report.when == "call":
            self._passes.append(report)

    def end_loop(self, session: pytest.Session) -> None:
        """Leaves only the failures that plugins have counted."""
        session.testsfailed = max(session.testsfailed - self._reported, 0)
        self._status = 0 if session.testscollected else pytest.ExitCode.NO_TESTS_COLLECTED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        if self._status is None or exitstatus == pytest.ExitCode.INTERRUPTED:
            self._status = exitstatus
        yield
        # The controller has the true counts. This call is for what the tests left in this process.
        if self._passes:
            self._summary = compat.run_terminal_summary(session.config, self._passes, exitstatus)

    def error(self, status: int) -> str | None:
        """Describes an unexpected exit `status` of pytest's."""
        if status in (pytest.ExitCode.OK, self._status):
            return None
        return f"a plugin or conftest set its exit status to {int(status)}\n{self._summary}".strip()
