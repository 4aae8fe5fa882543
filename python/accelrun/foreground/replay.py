"""`accelrun replay`, as pytest sees it: it collects as a worker does, and runs the given tests."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Generator
from pathlib import Path

import pytest

from accelrun import _pytest_compat as compat
from accelrun._record import Record, from_json
from accelrun.foreground.plugin import Foreground
from accelrun.protocol import json_line, on_the_wire
from accelrun.shared.reports import failure_headline, outcome_of, skip_reason

_OUTCOMES = {"xpassed": "passed", "error": "failed"}


class Gate(Record):
    """Lets the last tests of several processes begin at given times."""

    #: Each process appends a byte to this file, and waits until it has `parties` bytes.
    file: str
    parties: int
    #: How many seconds this process waits after the gate has opened.
    delay: float


class Job(Record):
    #: The ids of the tests to run, in order. Only the last one's outcome matters.
    tests: list[str]
    variant: str | None
    imports_from_folder: bool
    #: The tests run in a child that is forked after the collection.
    fork: bool
    #: The file in which to note how the last test goes.
    progress: str | None
    gate: Gate | None


def _append(path: str | None, data: bytes) -> None:
    if path is not None:
        with open(path, "ab", buffering=0) as file:
            file.write(data)


class Replay(Foreground):
    def __init__(self, config: pytest.Config, option: argparse.Namespace, path: str) -> None:
        self._job = job = from_json(Job, json.loads(Path(path).read_bytes()))
        if not job.imports_from_folder and os.getcwd() in sys.path:
            sys.path.remove(os.getcwd())
        # Coverage would be partial, and gets in a debugger's way.
        option.no_cov = True
        super().__init__(config, option, job.variant)
        config.pluginmanager.register(_Progress(job))

    def prepare(self) -> None:
        super().prepare()
        config, option = self._config, self._config.option
        # An earlier test may fail, and this checkout's last run has no say.
        option.maxfail, option.lf, option.stepwise, option.stepwise_skip = 0, False, False, False
        option.no_cov = True
        config.args = list(dict.fromkeys(it.partition("::")[0] for it in config.args))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_collection_modifyitems")
    def pytest_select_recorded_tests(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Selects the recorded tests in the recorded order, whatever other plugins have done."""
        collected = list(items)
        yield
        selected = list(items)
        by_id = {on_the_wire(item.nodeid): item for item in (*collected, *selected)}
        *earlier, last = self._job.tests
        items[:] = [by_id[nodeid] for nodeid in self._job.tests if nodeid in by_id]
        if (reporter := compat.terminal(config)) and (gone := set(earlier) - by_id.keys()):
            text = f"not recreated: {len(gone)} earlier tests that are not here, as {min(gone)!r}"
            reporter.write_line(f"\naccelrun: {text}", yellow=True)
        if last not in by_id:
            raise pytest.UsageError(f"accelrun: no test {last!r} was collected in {os.getcwd()}")
        config.hook.pytest_deselected(items=list(set(selected) - set(items)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        # A worker runs its tests even if it could not import another module.
        session.config.option.continue_on_collection_errors = True
        if self._job.fork and (child := os.fork()):
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os._exit(status if status >= 0 else 128 - status)
        return (yield)


class _Progress:
    """Notes the last test's beginning and its end."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._reports: list[pytest.TestReport] = []
        self._errors: dict[int, BaseException] = {}

    def _is_last(self, nodeid: str) -> bool:
        return on_the_wire(nodeid) == self._job.tests[-1]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._is_last(item.nodeid):
            return (yield)
        if (gate := self._job.gate) is not None:
            _append(gate.file, b".")
            while os.path.getsize(gate.file) < gate.parties:
                time.sleep(0.001)
            time.sleep(gate.delay)
        _append(self._job.progress, json_line({"began": {}}))
        result = yield
        outcome, report = outcome_of(self._reports)
        if report is None or outcome in ("xfailed", "xpassed"):
            message = getattr(report, "wasxfail", "")
        elif outcome == "skipped":
            message = skip_reason(report)
        else:
            message = failure_headline(report, self._errors.get(id(report)))
        ended = {"outcome": _OUTCOMES.get(outcome, outcome), "message": message}
        _append(self._job.progress, json_line({"ended": ended}))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo is not None and self._is_last(item.nodeid):
            self._errors[id(report)] = call.excinfo.value
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._is_last(report.nodeid):
            self._reports.append(report)
