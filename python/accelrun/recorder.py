"""Records, in a worker, all that pytest's hooks report, for the controller to replay."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from accelrun.spool import text_of

Event = tuple[Any, ...]

#: A fault's words stand near one end of a long message.
_MESSAGE_ENDS = 2000
_MOST_ERRORS = 50


def is_subtest(report: object) -> bool:
    return type(report).__name__.lower() == "subtestreport"


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return str(reason).removeprefix("Skipped: ")


def describe(error: BaseException) -> Iterator[str]:
    """`module.Type: message` for an exception, and for those behind and inside it."""
    found, seen = [error], {id(error)}
    for one in found:
        message = text_of(one)
        if len(message) > 2 * _MESSAGE_ENDS:
            message = f"{message[:_MESSAGE_ENDS]}\n{message[-_MESSAGE_ENDS:]}"
        yield f"{type(one).__module__}.{type(one).__name__}: {message}"
        members = getattr(one, "exceptions", ())
        for other in [one.__cause__, one.__context__, *(members if type(members) is tuple else ())]:
            if isinstance(other, BaseException) and id(other) not in seen:
                seen.add(id(other))
                found.append(other)


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._events: list[Event] = []
        self.errors: list[str] = []
        #: Reports of collectors that failed or were skipped.
        self.uncollected: list[pytest.CollectReport] = []

    def reports(self) -> list[Any]:
        return [event[1] for event in self._events if event[0] == "report"]

    def add(self, *event: object) -> None:
        self._events.append(event)

    def extend(self, events: list[Event]) -> None:
        self._events += events

    def forget(self) -> None:
        self._events = []

    def take(self) -> list[Event]:
        """The events since the last call, with each report as plain data."""
        events, self._events, self.errors = self._events, [], []
        serialize = self._config.hook.pytest_report_to_serializable
        return [
            (kind, serialize(config=self._config, report=rest[0]))
            if kind in ("report", "collect")
            else (kind, *rest)
            for kind, *rest in events
        ]

    def verdict(self) -> dict[str, object]:
        """What the binary needs to know of the test that has just run."""
        reports = self.reports()
        failures = sum(r.failed and not hasattr(r, "wasxfail") for r in reports)
        skipped = [r for r in reports if r.skipped]
        if failures:
            return {"outcome": "failed", "failures": failures}
        if skipped:
            reasons = [skip_reason(r) for r in skipped if not hasattr(r, "wasxfail")]
            whole = not all(map(is_subtest, skipped))
            outcome = "xfailed" if not reasons else "skipped" if whole else "passed"
            return {"outcome": outcome, "skips": reasons}
        return {"outcome": "passed"}

    def has_verdict(self) -> bool:
        """A plugin can swallow a test. Under `--setup-only`, none is ever called."""
        called = "setup" if self._config.getoption("setuponly", False) else "call"
        return any(r.failed or r.skipped or r.when == called for r in self.reports())

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.uncollected.append(report)
        # `--lf` forgets a module's old error when it sees the module pass.
        self.add("collect", report)

    def pytest_runtest_logstart(self, nodeid: str, location: object) -> None:
        self.add("start", nodeid, location)

    def pytest_runtest_logfinish(self, nodeid: str, location: object) -> None:
        self.add("finish", nodeid, location)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            # A test with a failed subtest turns failed only inside this hook.
            self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        if str(report.outcome) == "rerun":
            self._events = [e for e in self._events if e[0] != "report" or not is_subtest(e[1])]
        self.add("report", report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo and call.excinfo.value
        is_plain_skip = isinstance(error, pytest.skip.Exception) and not error.__context__
        if error is not None and not is_plain_skip and len(self.errors) < _MOST_ERRORS:
            self.errors += describe(error)
        return report

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str, location: object
    ) -> None:
        # The controller was configured too, and has those warnings already.
        if when != "config":
            seen, kind = warning_message, warning_message.category
            details = (kind.__module__, kind.__name__, seen.filename, seen.lineno, seen.line)
            self.add("warning", text_of(seen.message), details, when, nodeid, location)
