"""The types of what a worker and the controller send each other, which the binary does not read."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pytest

from accelrun._record import Record, fields_of
from accelrun.protocol import Span
from accelrun.shared import spool

#: A test's file, line and name.
Location = tuple[str, int | None, str]
#: A report as `pytest_report_to_serializable` gives it.
ReportData = dict[str, Any]

# An event is one call of a reporting hook. Each test has five or more, so they are plain tuples,
# which pickle writes without calling back into Python.

#: A test begins or ends. The fields are its id and its location.
StartEvent = tuple[Literal["start"], str, Location]
FinishEvent = tuple[Literal["finish"], str, Location]
#: The module and name of a warning's class, its file, its line's number and that line.
WarningOrigin = tuple[str, str, str, int, str | None]
#: The fields are the text, the origin, and the hook's `when`, `nodeid` and `location`.
WarningEvent = tuple[Literal["warning"], str, WarningOrigin, str, str, object]

Event = (
    StartEvent
    | FinishEvent
    | WarningEvent
    | tuple[Literal["report"], pytest.TestReport]
    | tuple[Literal["collect"], pytest.CollectReport]
)
#: An event in a spool file.
StoredEvent = (
    StartEvent
    | FinishEvent
    | WarningEvent
    | tuple[Literal["report"], ReportData]
    | tuple[Literal["collect"], ReportData]
)


def read_events(folder: Path, worker: int, span: Span, rank: int | None) -> list[StoredEvent]:
    events: list[StoredEvent] = spool.read(folder, worker, span, rank)
    return events


class Listing(Record):
    """All that pytest would print of the collector's work."""

    events: list[StoredEvent]
    ids: list[str]
    deselected: list[str]
    #: The whole path and the location of each test that may be skipped without a worker.
    locations: dict[str, tuple[str, Location]]
    #: The lines from `pytest_report_collectionfinish`.
    lines: Sequence[str | Sequence[str]]

    def write(self, spool_file: spool.Writer) -> Span:
        return spool_file.append(spool.dumps(fields_of(self)))

    @classmethod
    def read(cls, folder: Path, collector: int, span: Span) -> Listing:
        return cls(**spool.read(folder, collector, span))


class WorkerSetup(Record):
    """How a worker is to start pytest."""

    #: pytest-xdist's dictionary, to which other plugins add what they like.
    workerinput: dict[str, Any]
    args: list[str]
    plugins: list[str]
    basetemp: str | None
    dist: str
    warning_filters: list[str]

    def pack(self) -> str:
        return spool.pack(fields_of(self))

    @classmethod
    def unpack(cls, data: str) -> WorkerSetup:
        return cls(**spool.unpack(data))
