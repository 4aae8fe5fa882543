"""Plays a worker's events back through the controller's hooks, as if the test had run there."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import Attempt, Verdict
from accelrun.shared import junit, reruns
from accelrun.shared.payloads import Event, StoredEvent, WarningEvent
from accelrun.shared.reports import record_warning, reports_in


def mark_failure(events: list[Event], attempt: Attempt) -> list[pytest.TestReport]:
    """Makes an attempt's reports show that it failed, and in which rank. Returns those."""
    reports = reports_in(events)
    failed = [report for report in reports if report.failed]
    for report in failed if attempt.rank is not None else ():
        compat.label_failure(report, f"rank {attempt.rank_name or attempt.rank}")
    if attempt.fail is not None and failed:
        for report in failed:
            report.sections.append(("accelrun", attempt.fail))
    elif attempt.fail is not None:
        own = (r for r in reversed(reports) if r.when != "teardown" and not compat.is_subtest(r))
        last = next(own)
        last.outcome, last.longrepr = "failed", attempt.fail
        vars(last).pop("wasxfail", None)
        failed = [last]
    return failed


def amend(events: list[Event], verdict: Verdict) -> None:
    """Makes a test's reports say what the binary has decided."""
    reports = reports_in(events)
    if verdict.properties:
        reports[-1].user_properties = [*reports[-1].user_properties, *verdict.properties]
    for report in mark_failure(events, verdict):
        report.sections += verdict.sections
        if verdict.xfail_reason is not None:
            report.outcome, report.wasxfail = "skipped", verdict.xfail_reason
    if verdict.reruns:
        events[:0] = reruns.after_crashes(verdict.reruns, reports)


class Player:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._categories: dict[tuple[str, str], type[Warning]] = {}

    def load(self, events: Iterable[StoredEvent]) -> list[Event]:
        return [self._loaded(event) for event in events]

    def _loaded(self, event: StoredEvent) -> Event:
        if event[0] == "report":
            return "report", compat.load_report(self._config, event[1])
        if event[0] == "collect":
            return "collect", compat.load_report(self._config, event[1])
        return event

    def play(self, events: Iterable[Event]) -> None:
        hook = self._config.hook
        for event in events:
            if event[0] == "report":
                junit.add_attributes(self._config, event[1])
                hook.pytest_runtest_logreport(report=event[1])
            elif event[0] == "start":
                hook.pytest_runtest_logstart(nodeid=event[1], location=event[2])
            elif event[0] == "finish":
                hook.pytest_runtest_logfinish(nodeid=event[1], location=event[2])
            elif event[0] == "collect":
                hook.pytest_collectreport(report=event[1])
            else:
                self._warn(event)

    def _warn(self, event: WarningEvent) -> None:
        _, text, (module, name, filename, lineno, line), when, nodeid, location = event
        message = compat.warning_message(text, self._category(module, name), filename, lineno, line)
        record_warning(self._config, message, when, nodeid, location)

    def _category(self, module: str, name: str) -> type[Warning]:
        """A warning's class. One of the same name stands in if the real one is not imported."""
        if (module, name) not in self._categories:
            real = getattr(sys.modules.get(module), name, None)
            if not (isinstance(real, type) and issubclass(real, Warning)):
                real = type(name, (Warning,), {"__module__": module})
            self._categories[module, name] = real
        return self._categories[module, name]
