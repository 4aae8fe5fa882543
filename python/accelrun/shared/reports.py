"""Reads pytest's reports, and makes up those that no test has given."""

from __future__ import annotations

import itertools
import re
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

import pytest

from accelrun import _pytest_compat as compat
from accelrun.shared.payloads import Event, Location
from accelrun.shared.spool import text_of

Report = pytest.TestReport | pytest.CollectReport
AnyReport = TypeVar("AnyReport", bound=Report)
ShownOutcome = Literal["passed", "xpassed", "skipped", "xfailed", "failed", "error"]

#: The start of a message that begins with a newline, as NumPy's assertions do.
_BARE_CLASS = re.compile(r"\A([\w.]+:) *\n\s*")
_HEADLINE_CHARS = 500
_DOCTEST_ERRORS = (": DocTestFailure", ": UnexpectedException")
#: The lines of the example, which come before its result.
_DOCTEST_SOURCE = re.compile(r"\d{3,}( |$)|\?\?\? |EXAMPLE LOCATION UNKNOWN")


def reports_in(events: Iterable[Event]) -> list[pytest.TestReport]:
    return [event[1] for event in events if event[0] == "report"]


def failures_among(reports: Iterable[AnyReport]) -> list[AnyReport]:
    return [report for report in reports if report.failed and not hasattr(report, "wasxfail")]


def outcome_of(reports: Sequence[AnyReport]) -> tuple[ShownOutcome, AnyReport | None]:
    """What one test's reports add up to, and the report that says so unless it passed."""
    if failed := failures_among(reports):
        called = next((report for report in failed if report.when == "call"), None)
        return ("error", failed[0]) if called is None else ("failed", called)
    for report in reports:
        if compat.is_subtest(report):
            continue
        if hasattr(report, "wasxfail"):
            return "xpassed" if report.passed else "xfailed", report
        if report.skipped:
            return "skipped", report
    return "passed", None


def skip_reason(report: Report) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
    return str(reason).removeprefix("Skipped: ")


def error_lines(report: Report) -> str:
    """What was raised, without the source around it."""
    lines = str(report.longrepr).strip().splitlines()
    return "\n".join([line[1:].strip() for line in lines if line.startswith("E ")] or lines[-1:])


def failure_message(report: Report) -> str:
    """A failure's message. Its first line says what went wrong, since lists show no more."""
    if (message := compat.crash_message(report)) is not None:
        return _BARE_CLASS.sub(r"\1 ", message)
    lines = str(report.longrepr).strip().splitlines() or [""]
    if lines[-1].endswith(_DOCTEST_ERRORS):
        result = itertools.dropwhile(_DOCTEST_SOURCE.match, lines)
        words = itertools.takewhile(lambda it: it and not it.startswith("Traceback"), result)
        return " ".join(map(str.strip, words))
    texts = (line[1:].strip() for line in reversed(lines) if line.startswith("E "))
    return next(filter(None, texts), lines[0])


def headline(error: BaseException) -> str:
    """An exception in one line, as a traceback ends."""
    first_line = text_of(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"[:_HEADLINE_CHARS].removesuffix(": ")


def failure_headline(report: Report, error: BaseException | None) -> str:
    # A doctest's exception names only the test.
    if error is None or type(error).__module__.endswith("doctest"):
        return failure_message(report).partition("\n")[0][:_HEADLINE_CHARS]
    return headline(error)


def location_from(nodeid: str) -> Location:
    path, _, name = nodeid.partition("::")
    return path, None, name.replace("::", ".")


def made_up_events(nodeid: str, location: Location, outcome: str, longrepr: object) -> list[Event]:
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


def record_warning(
    config: pytest.Config,
    message: warnings.WarningMessage,
    when: str,
    nodeid: str,
    location: object,
) -> None:
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": when, "nodeid": nodeid, "location": location}
    )
