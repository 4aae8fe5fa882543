"""pytest-json-report: its list of collectors and its counts, which need the collector's items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest
from pytest_jsonreport.serialize import make_collectitem

from accelrun import _pytest_compat as compat
from accelrun.plugins.process import Process, attach, detach


def adapt(process: Process) -> None:
    option = process.config.option
    if not option.json_report:
        return
    if process.role == "collector" and "collectors" not in option.json_report_omit:
        process.register(_ListsNodes())
    elif process.role == "controller":
        process.register(_CompletesReport(process.config))


class _ListsNodes:
    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Any]] = {}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        entries = [make_collectitem(node) for node in report.result]
        self._entries.update((entry["nodeid"], entry) for entry in entries)
        attach(report, "json_report", entries)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        """Marks deselected tests, in time because the reports are sent only after collection."""
        for item in items:
            self._entries.get(item.nodeid, {})["deselected"] = True


class _CompletesReport:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._nodes: list[list[dict[str, Any]]] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._nodes.append(detach(report, "json_report") or [])

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        for collector, nodes in zip(json_report.get("collectors", ()), self._nodes, strict=False):
            collector["result"] = nodes
        reporter = compat.terminal(self._config)
        if reporter is not None and (deselected := len(reporter.stats.get("deselected", ()))):
            json_report["summary"]["deselected"] = deselected
            json_report["summary"]["collected"] += deselected
