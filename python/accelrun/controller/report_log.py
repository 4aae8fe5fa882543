"""Logs every result as pytest shows it. The binary builds its reports from that log."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pytest

from accelrun.protocol import json_line
from accelrun.shared import spool
from accelrun.shared.binary import Binary
from accelrun.shared.reports import Report, failure_message, failures_among, outcome_of, skip_reason

_FILE_NAME = "report-log.jsonl"
#: Longer texts lose their middle.
_TEXT_CHARS = 64_000
_REASON_CHARS = 2000


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-limit // 2 :]}"


def _result(reports: Sequence[Report]) -> tuple[str, str | None, str]:
    """The outcome, reason and text that one test's reports add up to."""
    outcome, deciding = outcome_of(reports)
    if deciding is None:
        return outcome, None, ""
    if outcome == "skipped":
        return outcome, skip_reason(deciding), ""
    if hasattr(deciding, "wasxfail"):
        return outcome, deciding.wasxfail.removeprefix("reason: "), deciding.longreprtext
    failed = failures_among(reports)
    sections = dict.fromkeys(tuple(s) for report in failed for s in report.sections)
    texts = [report.longreprtext for report in failed]
    texts += [f"----- {title} -----\n{content}" for title, content in sections]
    return outcome, failure_message(deciding), "\n".join(texts)


class ReportLog:
    """Writes each line at once, so that it is there even if this process is killed."""

    def __init__(self, binary: Binary, folder: Path) -> None:
        self._binary = binary
        self._file = spool.Writer(str(folder / _FILE_NAME))
        #: The reports of the test that is being played back.
        self._reports: list[pytest.TestReport] | None = None

    def _write(self, kind: str, value: object) -> None:
        self._file.append(json_line({kind: value}))

    def _write_result(
        self,
        kind: Literal["collector", "test", "held", "late"],
        nodeid: str,
        reports: Sequence[Report],
    ) -> None:
        outcome, reason, text = _result(reports)
        reason, text = reason and _cut(reason, _REASON_CHARS), _cut(text, _TEXT_CHARS)
        self._write(kind, {"id": nodeid, "outcome": outcome, "reason": reason, "text": text})

    def note_held(self, nodeid: str, reports: Sequence[Report]) -> None:
        """Logs a failure whose test is to run again. The failure stands if no verdict follows."""
        self._write_result("held", nodeid, reports)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._write_result("collector", report.nodeid, [report])

    def pytest_runtest_logstart(self) -> None:
        self._reports = []

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:
            self._reports.append(report)
        elif report.failed:
            self._write_result("late", report.nodeid, [report])

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        reports, self._reports = self._reports or [], None
        # pytest-rerunfailures starts and finishes the test once for each of its tries.
        if not any(str(report.outcome) == "rerun" for report in reports):
            self._write_result("test", nodeid, reports)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Closes the channel, upon which the binary writes the reports, or fails the run."""
        # Without that line, as on a full disk, the report counts as unfinished.
        with contextlib.suppress(OSError):
            self._write("exit", int(session.exitstatus))
        self._binary.close()
        if self._binary.has_failed() and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_unconfigure(self) -> None:
        self._file.close()
