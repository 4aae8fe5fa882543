"""syrupy: the controller judges snapshots, from the collector's list and the attempts that count.

syrupy merges one report from each worker, and takes them all to have collected the same tests and
to have lived to the end. Neither holds here, and `--snapshot-update` deletes what looks unused.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import pytest
from syrupy import DeferXDist
from syrupy.report import SnapshotReport

from accelrun.plugins.needs import declares_size, uses_fixture
from accelrun.plugins.process import Process, attach, detach

_REPORT = "syrupy_report"
#: syrupy's status for a test that was selected and has not run.
_NOT_RUN = False

#: An assertion's result, its snapshot's file and name, and whether it failed as expected.
_Use = tuple[str, str, str, bool]


def adapt(process: Process) -> None:
    if process.is_worker:
        process.register(_ReportsUses(process))
    elif process.role == "controller":
        process.register(_Merges(process))


def _session(config: pytest.Config) -> Any:
    return vars(config)["_syrupy"]


class _ReportsUses:
    def __init__(self, process: Process) -> None:
        self._process = process
        #: How many of the session's assertions have been reported.
        self._sent = 0

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Gives tests that update snapshots all devices, so they record what plain pytest would."""
        for item in session.items if session.config.option.update_snapshots else ():
            if uses_fixture(item, "snapshot") and not declares_size(item):
                item.add_marker(pytest.mark.accel(devices="all", optional=True))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            session = _session(item.config)
            # Writes would wait for the session's end, which a later test's crash prevents.
            session.flush_snapshot_write_queue()
            assertions, self._sent = session._assertions[self._sent :], len(session._assertions)
            results = [result for it in assertions for result in it.executions.values()]
            attach(report, "syrupy", [_use(result, item) for result in results])
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Leaves in this worker's report only what it found on disk, and the collector's list."""
        if (report := vars(session.config)["workeroutput"].get(_REPORT)) is None:
            return
        syrupy = _session(session.config)
        report["collections"] = {"discovered": syrupy.report.discovered.serialize()}
        report["num_xfails"] = 0
        if self._process.role == "collector":
            report["selected"] = dict.fromkeys(report["selected"], _NOT_RUN)
            report["lf_filtered"] = getattr(syrupy, "_lf_filtered", False)
        else:
            report["selected"] = {}
            report.pop("collected", None)
            report.pop("collected_modules", None)


def _use(result: Any, item: pytest.Item) -> _Use:
    kinds = {"created": result.created, "updated": result.updated, "matched": result.success}
    kind = next((kind for kind, holds in kinds.items() if holds), "failed")
    is_expected = kind == "failed" and SnapshotReport._has_xfail(None, item)
    return kind, result.snapshot_location, result.snapshot_name, is_expected


class _Merges:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._ids: Sequence[str] | None = None
        self._statuses: dict[str, str] = {}
        self._uses: list[_Use] = []

    def pytest_sessionstart(self) -> None:
        self._process.register_unless_present(DeferXDist)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._ids = ids

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "teardown":
            if report.outcome in ("passed", "failed", "skipped"):
                self._statuses[report.nodeid] = report.outcome
        elif (uses := detach(report, "syrupy")) is not None:
            self._uses += uses
        else:
            # No worker saw this test end. syrupy keeps the snapshots of a test that was skipped.
            self._statuses[report.nodeid] = "skipped"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        syrupy, option = _session(session.config), session.config.option
        reports = syrupy._worker_reports
        selected = {}
        # A collector that cannot give the list is followed by another.
        lists = [report for report in reports if "lf_filtered" in report]
        if lists:
            suite = lists[-1]
            reports[:] = [suite, *(report for report in reports if "lf_filtered" not in report)]
            syrupy._lf_filtered = suite["lf_filtered"]
            # The collector's list has the other shards' tests too.
            own = suite["selected"].keys() & (self._statuses if self._ids is None else self._ids)
            selected = {nodeid: self._statuses.get(nodeid, _NOT_RUN) for nodeid in own}
            suite["selected"] = {}
        elif self._uses and not getattr(option, "disable_unused_snapshots", False):
            self._process.warn(
                "syrupy did not look for unused snapshots, because the worker that had the list "
                "of tests ended early"
            )
        if not lists:
            reports.clear()
        reports.append(self._report_of_uses(selected))
        return (yield)

    def _report_of_uses(self, selected: dict[str, Any]) -> dict[str, Any]:
        collections: dict[str, dict[str, list[str]]] = {}
        for kind, location, name, _ in self._uses:
            for collection in (kind, "used"):
                collections.setdefault(collection, {}).setdefault(location, []).append(name)
        expected = sum(is_expected for *_, is_expected in self._uses)
        return {"collections": collections, "num_xfails": expected, "selected": selected}
