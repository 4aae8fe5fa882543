"""The collector's list of tests, which is the suite."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from accelrun import spool, xdist
from accelrun.channel import Channel
from accelrun.needs import VARIANT, Table, accel_markers
from accelrun.recorder import Recorder, skip_reason


class Found(NamedTuple):
    session: pytest.Session
    deselected: Sequence[pytest.Item]
    inert: Sequence[Path]


def send(
    found: Found,
    dist: str,
    recorder: Recorder,
    writer: spool.Writer,
    binary: Channel,
) -> None:
    """The binary gets each test's need, and the controller all that pytest would print."""
    session, deselected, inert = found
    config, table = session.config, Table()
    groups: dict[str, int] = {}
    files: dict[object, int] = {}
    tests, locations = [], {}
    for item in session.items:
        markers, variant = accel_markers(item), item.stash.get(VARIANT, None)
        group = xdist.group_of(item, dist)
        number = None if group is None else groups.setdefault(group, len(groups))
        family = files.setdefault(item.path, len(files))
        tests.append((item.nodeid, table.add(markers), variant, family, number))
        # Finding one takes time, and only a test with a need can be skipped without a worker.
        if markers or variant:
            locations[item.nodeid] = (str(item.path), item.location)
    lines = config.hook.pytest_report_collectionfinish(
        config=config, start_path=config.invocation_params.dir, items=session.items
    )
    for_controller = {
        "events": recorder.take(),
        "ids": [item.nodeid for item in session.items],
        "deselected": [item.nodeid for item in deselected],
        "locations": locations,
        "lines": lines,
    }
    binary.send(
        "collected",
        tests=tests,
        markers=table.rows,
        skips=[(r.nodeid, skip_reason(r)) for r in recorder.uncollected if r.skipped],
        inert=[(files.setdefault(path, len(files)), str(path)) for path in inert],
        errors=sum(report.failed for report in recorder.uncollected),
        reports=writer.append(spool.dumps(for_controller)),
    )
