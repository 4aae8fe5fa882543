"""Records, in a worker, all that pytest's hooks report, for the controller to play back."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import Outcome, Span
from accelrun.shared import spool
from accelrun.shared.payloads import Event, Location, ReportData, StoredEvent
from accelrun.shared.reports import Report, failures_among, outcome_of, reports_in, skip_reason
from accelrun.shared.spool import text_of


class Recorder:
    def __init__(self, config: pytest.Config, spool_file: spool.Writer) -> None:
        self._config = config
        self._spool = spool_file
        self._events: list[Event] = []
        #: Reports of collectors that failed or were skipped.
        self.uncollected: list[pytest.CollectReport] = []

    def extend(self, events: Iterable[Event]) -> None:
        self._events += events

    def forget(self) -> None:
        self._events = []

    def take(self) -> list[StoredEvent]:
        """The events since the last call, with each report as plain data."""
        events, self._events = self._events, []
        return [self._stored(event) for event in events]

    def _stored(self, event: Event) -> StoredEvent:
        if event[0] == "report":
            return "report", self._serialize(event[1])
        if event[0] == "collect":
            return "collect", self._serialize(event[1])
        return event

    def _serialize(self, report: Report) -> ReportData:
        config = self._config
        data: ReportData = config.hook.pytest_report_to_serializable(config=config, report=report)
        return data

    def write_to_spool(self) -> Span:
        return self._spool.append(spool.dumps(self.take()))

    def split_off(self, report: pytest.TestReport) -> Span:
        """Writes a failed report to the spool by itself, and leaves a pass in its place."""
        span = self._spool.append(spool.dumps([self._stored(("report", report))]))
        report.outcome, report.longrepr = "passed", None
        return span

    def reports(self) -> list[pytest.TestReport]:
        return reports_in(self._events)

    def outcome(self) -> tuple[Outcome, int, list[str]]:
        """The last test's outcome, its number of failures, and the reasons for its skips."""
        reports = self.reports()
        shown, _ = outcome_of(reports)
        if shown in ("failed", "error"):
            return "failed", len(failures_among(reports)), []
        skipped = [r for r in reports if r.skipped]
        reasons = [skip_reason(r) for r in skipped if not hasattr(r, "wasxfail")]
        return "passed" if shown == "xpassed" else shown, 0, reasons

    def has_verdict(self) -> bool:
        """False if a plugin has swallowed the test. Under `--setup-only` a set-up counts."""
        called = "setup" if self._config.getoption("setuponly", False) else "call"
        return any(r.failed or r.skipped or r.when == called for r in self.reports())

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.uncollected.append(report)
        # `--lf` forgets a module's old error when it sees the module pass.
        self._events.append(("collect", report))

    def pytest_runtest_logstart(self, nodeid: str, location: Location) -> None:
        self._events.append(("start", nodeid, location))

    def pytest_runtest_logfinish(self, nodeid: str, location: Location) -> None:
        self._events.append(("finish", nodeid, location))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            # A test with a failed subtest turns failed only inside this hook.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        if str(report.outcome) == "rerun":
            self._events = [
                e for e in self._events if e[0] != "report" or not compat.is_subtest(e[1])
            ]
        self._events.append(("report", report))

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str, location: object
    ) -> None:
        # The controller was configured too, and has those warnings already.
        if when != "config":
            seen, kind = warning_message, warning_message.category
            origin = (kind.__module__, kind.__name__, seen.filename, seen.lineno, seen.line)
            self._events.append(("warning", text_of(seen.message), origin, when, nodeid, location))
