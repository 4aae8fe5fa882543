"""A pytest plugin that writes down each execution in any process, and each report that is shown."""

from __future__ import annotations

import json
import os
from collections.abc import Generator

import fakegpu
import pytest


def _record(report: pytest.TestReport | pytest.CollectReport) -> None:
    # Workers load this plugin too, and their attempts are no verdicts.
    if os.getppid() != int(os.environ["FIDELITY_PARENT"]):
        return
    outcome: str = report.outcome
    if hasattr(report, "wasxfail") and not report.failed:
        outcome = "xfailed" if report.skipped else "xpassed"
    stacks = [text for title, text in report.sections if title == "Stacks"]
    text = "\n".join([report.longreprtext, *stacks])
    if outcome == "xfailed":
        text = report.wasxfail
    name = os.environ.get("FIDELITY_REPORTS", "reports")
    with open(os.path.join(os.environ["FIDELITY_RUN"], name), "a") as reports:
        print(json.dumps([report.nodeid, report.when, outcome, text]), file=reports)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    fakegpu.note(
        "begin",
        test=item.name,
        file=item.path.name,
        seen=fakegpu.visible(),
        first=os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0],
        rank=int(os.environ.get("RANK", 0)),
    )
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and call.excinfo.errisinstance((pytest.skip.Exception, pytest.xfail.Exception)):
        fakegpu.note("skip", test=item.name)
    elif call.excinfo or report.failed:
        error = call.excinfo.exconly() if call.excinfo else report.longreprtext
        fakegpu.note("error", test=item.name, error=error)
    if call.when == "teardown":
        fakegpu.note("end", test=item.name)
    return report


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _record(report)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _record(report)
