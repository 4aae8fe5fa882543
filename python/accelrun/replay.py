"""Replays a worker's events through the controller's hooks, as if the test had run there."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pytest

from accelrun.recorder import Event, is_subtest

Location = tuple[str, int | None, str]


def location_from(nodeid: str) -> Location:
    path, _, name = nodeid.partition("::")
    return path, None, name.replace("::", ".")


def made_up(nodeid: str, location: Location, outcome: str, longrepr: Any) -> list[Event]:
    """The events of a test that did not report for itself."""
    now = time.time()

    def report(when: Any, outcome: Any = "passed", longrepr: Any = None) -> Event:
        made = pytest.TestReport(nodeid, location, {}, outcome, longrepr, when, start=now, stop=now)
        return "report", made

    if outcome == "skipped":
        phases = [report("setup", outcome, longrepr)]
    else:
        phases = [report("setup"), report("call", outcome, longrepr)]
    return [("start", nodeid, location), *phases, report("teardown"), ("finish", nodeid, location)]


def amend(events: Sequence[Event], verdict: Mapping[str, Any]) -> None:
    """Makes a test's reports say what the binary has decided."""
    reports = [event[1] for event in events if event[0] == "report"]
    failed = [report for report in reports if report.failed]
    if "properties" in verdict:
        last = reports[-1]
        last.user_properties = [*last.user_properties, *map(tuple, verdict["properties"])]
    sections = [tuple(section) for section in verdict.get("sections", ())]
    if "fail" in verdict and failed:
        sections.append(("accelrun", verdict["fail"]))
    elif "fail" in verdict:
        last = next(r for r in reversed(reports) if r.when != "teardown" and not is_subtest(r))
        last.outcome, last.longrepr = "failed", verdict["fail"]
        vars(last).pop("wasxfail", None)
        failed = [last]
    for report in failed:
        report.sections += sections
        if verdict.get("probe"):
            report.outcome, report.wasxfail = "skipped", "a probe, which does not fail the run"


class Replayer:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._categories: dict[tuple[str, str], type[Warning]] = {}

    def revive(self, events: Iterable[Event]) -> list[Event]:
        return [
            (event[0], self._report(event[1])) if event[0] in ("report", "collect") else event
            for event in events
        ]

    def _report(self, data: dict[str, Any]) -> Any:
        context = data.get("_subtest.context")
        report = self._config.hook.pytest_report_from_serializable(config=self._config, data=data)
        if context is not None:
            # The values are printed already, and pytest would quote them a second time.
            object.__setattr__(report.context, "kwargs", context["kwargs"])
        return report

    def play(self, events: Iterable[Event]) -> None:
        hook = self._config.hook
        for kind, *rest in events:
            if kind == "report":
                hook.pytest_runtest_logreport(report=rest[0])
            elif kind == "start":
                hook.pytest_runtest_logstart(nodeid=rest[0], location=rest[1])
            elif kind == "finish":
                hook.pytest_runtest_logfinish(nodeid=rest[0], location=rest[1])
            elif kind == "collect":
                hook.pytest_collectreport(report=rest[0])
            else:
                self._warn(*rest)

    def _warn(self, text: str, details: Any, when: str, nodeid: str, location: object) -> None:
        module, name, filename, lineno, line = details
        category = self._category(module, name)
        message = warnings.WarningMessage(text, category, filename, lineno, line=line)
        self._config.hook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": message,
                "when": when,
                "nodeid": nodeid,
                "location": location,
            }
        )

    def _category(self, module: str, name: str) -> type[Warning]:
        """A class of the same name serves where the real one would have to be imported."""
        if (module, name) not in self._categories:
            real = getattr(sys.modules.get(module), name, None)
            if not (isinstance(real, type) and issubclass(real, Warning)):
                real = type(name, (Warning,), {"__module__": module})
            self._categories[module, name] = real
        return self._categories[module, name]
