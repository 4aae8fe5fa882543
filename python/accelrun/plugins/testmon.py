"""pytest-testmon: each attempt carries its own coverage, and the controller keeps the database."""

from __future__ import annotations

import inspect

import pytest
from testmon import pytest_testmon

from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    options = ("testmon", "testmon_noselect", "testmon_nocollect", "testmon_forceselect", "tmnet")
    if not any(getattr(process.config.option, name, False) for name in options):
        return
    if process.is_worker:
        process.register(_ReportsEachTest(process.config))
    elif process.role == "controller":
        if "sync" not in inspect.signature(pytest_testmon.TestmonXdistSync).parameters:
            raise AttributeError("each worker selects tests for itself")
        process.register(_SharesSelection(process))


class _ReportsEachTest:
    def __init__(self, config: pytest.Config) -> None:
        self._plugins = config.pluginmanager
        # testmon puts this object in place of each deselected test, and the worker reads its id.
        pytest_testmon.FakeItemFromTestmon.nodeid = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Tells testmon that no test follows, or it would keep coverage back for a later report."""
        if (collect := self._plugins.get_plugin("TestmonCollect")) is not None:
            collect.testmon.start_testmon(item.nodeid, None)


class _SharesSelection:
    def __init__(self, process: Process) -> None:
        self._process = process

    def pytest_sessionstart(self) -> None:
        plugins = self._process.config.pluginmanager
        if plugins.has_plugin("TestmonSelect"):
            collects = plugins.has_plugin("TestmonCollect")
            self._process.register_unless_present(pytest_testmon.TestmonXdistSync, sync=collects)
