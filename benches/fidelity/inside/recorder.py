"""A pytest plugin that writes down each report as it is shown, so that a crash loses none."""

from __future__ import annotations

import json
import os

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


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _record(report)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _record(report)
