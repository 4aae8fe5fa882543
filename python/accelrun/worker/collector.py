"""What only the first worker does: its list of tests is the suite."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from accelrun.commands.items import CommandItem
from accelrun.protocol import Collected, CollectedTest, Collecting, Marker
from accelrun.shared import mpi, reruns, spool, timeouts, xdist
from accelrun.shared.channel import Channel
from accelrun.shared.collection import VARIANT
from accelrun.shared.fixture_keys import FixtureSets
from accelrun.shared.markers import MarkerTable, accel_markers
from accelrun.shared.payloads import Listing
from accelrun.shared.reports import error_lines, skip_reason
from accelrun.worker.cases import Cases
from accelrun.worker.identity import Identity
from accelrun.worker.inert import InertModules
from accelrun.worker.recorder import Recorder

#: With this many unmarked tests, the binary may start workers before the list is whole.
_MANY_UNMARKED = 100
_FORKED = Marker(name="accel", args=[], kwargs={"isolate": "test"})


def _is_skipped(item: pytest.Item) -> bool:
    """Whether a marker or decorator surely skips a test. Other conditions are judged at set-up."""
    for mark in item.iter_markers():
        if mark.name == "skip":
            return True
        if mark.name == "skipif" and any(it is True for it in (*mark.args, *mark.kwargs.values())):
            return True
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    return any(getattr(owner, "__unittest_skip__", False) is True for owner in owners)


class Collector:
    def __init__(self, binary: Channel, spool_file: spool.Writer, cases: Cases) -> None:
        self._binary = binary
        self._cases = cases
        self._spool = spool_file
        self._inert = InertModules()
        self._unmarked = 0
        self._plugins: pytest.PytestPluginManager | None = None

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        self._plugins = pluginmanager

    def begin(self) -> None:
        """Call just before the suite's own code is loaded."""
        assert self._plugins is not None
        self._plugins.register(self._inert)
        self._binary.send(Collecting(many_unmarked=False))

    def unregister(self) -> None:
        """Call in a fork of the collector, which is an ordinary worker."""
        for plugin in (self, self._inert):
            if self._plugins is not None and self._plugins.is_registered(plugin):
                self._plugins.unregister(plugin)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._unmarked < _MANY_UNMARKED:
            self._unmarked += item.get_closest_marker("accel") is None
            if self._unmarked == _MANY_UNMARKED:
                self._binary.send(Collecting(many_unmarked=True))

    def send_suite(
        self,
        session: pytest.Session,
        deselected: Sequence[pytest.Item],
        recorder: Recorder,
        identity: Identity,
    ) -> None:
        """Sends the tests' needs to the binary, and what pytest would print to the controller."""
        config, items, table = session.config, session.items, MarkerTable()
        inert, dist = self._inert.paths(), identity.setup.dist
        cap_variables = identity.begin.suite.cap_variables
        files: dict[Path, int] = {}
        tests: list[CollectedTest] = []
        locations, fixtures = {}, FixtureSets()
        for item, group in zip(items, xdist.group_numbers(items, dist), strict=True):
            markers, variant = accel_markers(item), item.stash.get(VARIANT, None)
            markers += [_FORKED] if item.get_closest_marker("forked") else []
            file = files.setdefault(item.path, len(files))
            ranks, implied = mpi.ranks_of(item)
            tests.append(
                (
                    item.nodeid,
                    table.add([*markers, *implied]),
                    variant,
                    file,
                    self._cases.checksum(item),
                    group,
                    _is_skipped(item),
                    reruns.allowed(item),
                    timeouts.of(item),
                    ranks,
                    item.index if isinstance(item, CommandItem) else None,
                    fixtures.add(item),
                )
            )
            # Finding a location takes time, and only a test with a need can be skipped without a
            # worker.
            if markers or variant:
                locations[item.nodeid] = (str(item.path), item.location)
        lines = config.hook.pytest_report_collectionfinish(
            config=config, start_path=config.invocation_params.dir, items=items
        )
        listing = Listing(
            events=recorder.take(),
            ids=[item.nodeid for item in items],
            deselected=[item.nodeid for item in deselected],
            locations=locations,
            lines=lines,
        )
        collected = Collected(
            tests=tests,
            markers=table.rows,
            skips=[(r.nodeid, skip_reason(r)) for r in recorder.uncollected if r.skipped],
            inert=[(files.setdefault(path, len(files)), str(path)) for path in inert],
            errors=[error_lines(report) for report in recorder.uncollected if report.failed],
            reports=listing.write(self._spool),
            allocator_settings={it: os.environ[it] for it in cap_variables if it in os.environ},
            fixtures=fixtures.table(),
        )
        self._binary.send(collected)
