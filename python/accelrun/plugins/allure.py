"""allure-pytest: the controller writes each test's result, from the attempt that counts."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import allure_commons
import attr
import pytest
from allure_commons.logger import AllureFileLogger

from accelrun import _pytest_compat as compat
from accelrun.plugins.process import Process, attach, detach
from accelrun.shared.collection import VARIANT
from accelrun.shared.reports import skip_reason


def adapt(process: Process) -> None:
    option = process.config.option
    if not option.allure_report_dir:
        return
    if process.is_worker:
        # A worker that starts late would delete the results so far.
        option.clean_alluredir = False
        process.register(_HoldsResults())
    elif process.role == "controller":
        process.register(_WritesResults(Path(option.allure_report_dir).absolute()))


class _HoldsResults:
    """Keeps the results for the controller. Attachments and fixtures are written as usual."""

    def __init__(self) -> None:
        self._results: list[str] = []

    def pytest_sessionstart(self) -> None:
        def report_result(result: Any) -> None:
            fields = attr.asdict(result, filter=lambda _, value: value or value is False)
            self._results.append(json.dumps(fields))

        manager = allure_commons.plugin_manager
        for logger in manager.get_plugins():
            if isinstance(logger, AllureFileLogger):
                # pluggy reads a plugin's hooks only as it is registered.
                manager.unregister(logger)
                logger.report_result = allure_commons.hookimpl(report_result)
                manager.register(logger)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Adds the variant as a parameter, or Allure would take variants for retries."""
        if (variant := item.stash.get(VARIANT, None)) is not None:
            allure_commons.plugin_manager.hook.add_parameter(
                name="variant", value=variant, excluded=None, mode=None
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            # Allure fills the list after this report, and before the worker sends it.
            self._results = []
            attach(report, "allure", self._results)


class _WritesResults:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reports: list[pytest.TestReport] = []
        self._results: list[dict[str, Any]] = []

    def pytest_runtest_logstart(self) -> None:
        self._reports, self._results = [], []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        self._results += map(json.loads, detach(report, "allure") or ())

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        reports = [report for report in self._reports if not compat.is_subtest(report)]
        if not self._results and any(str(report.outcome) == "rerun" for report in reports):
            return
        for result in self._results or [_bare_result(nodeid, reports)]:
            _follow_verdict(result, reports)
            path = self._folder / f"{uuid.uuid4()}-result.json"
            # Allure can watch the folder, and must not see half a file.
            path.with_suffix(".tmp").write_text(json.dumps(result))
            os.replace(path.with_suffix(".tmp"), path)


def _bare_result(nodeid: str, reports: list[pytest.TestReport]) -> dict[str, Any]:
    """A result for a test that crashed its worker, or was skipped without one."""
    function, bracket, parameters = nodeid.partition("[")
    path, *names = function.split("::")
    *classes, name = names or [path]
    module = path.removesuffix(".py").replace("/", ".")
    result: dict[str, Any] = {
        "uuid": str(uuid.uuid4()),
        "name": name + bracket + parameters,
        "fullName": f"{'.'.join([module, *classes])}#{name}",
        "historyId": hashlib.sha256(nodeid.encode(errors="replace")).hexdigest(),
        "status": "passed",
    }
    for report in reports:
        result.setdefault("start", int(report.start * 1000))
        result["stop"] = int(report.stop * 1000)
        if report.skipped:
            result.update(status="skipped", statusDetails={"message": skip_reason(report)})
    return result


def _follow_verdict(result: dict[str, Any], reports: list[pytest.TestReport]) -> None:
    """Marks a result as broken if the binary has failed a test that Allure saw pass or skip."""
    failed = next((report for report in reports if report.failed), None)
    if failed is not None and result.get("status") not in ("failed", "broken"):
        text = failed.longreprtext
        details = {"message": text.partition("\n")[0], "trace": text}
        result.update(status="broken", statusDetails=details)
