"""Converts markers for the binary, and adds the `accel` markers that its rules give."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import pytest

from accelrun.protocol import Infer, Inferred, Marker, SuiteRules, to_json
from accelrun.shared.channel import Channel
from accelrun.shared.spool import text_of

#: How deep a marker's value is converted. No need is nested more deeply.
_DEPTH = 3


def plain_value(value: Any, depth: int = _DEPTH) -> object:
    """A marker's argument as JSON can hold it."""
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if depth and isinstance(value, Mapping):
        return {text_of(key): plain_value(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, (list, tuple, set, frozenset)):
        return [plain_value(item, depth - 1) for item in value]
    try:
        number = operator.index(value)
    except TypeError:
        return text_of(value)
    return number if abs(number) < 2**63 else "a number that is too large"


def _described(mark: pytest.Mark) -> Marker:
    return Marker(
        name=mark.name,
        args=[plain_value(value) for value in mark.args],
        kwargs={text_of(key): plain_value(value) for key, value in mark.kwargs.items()},
    )


def accel_markers(item: pytest.Item) -> list[Marker]:
    return [_described(mark) for mark in item.iter_markers("accel")]


class MarkerTable:
    """Stores each list of markers once, since a suite has many tests and few needs."""

    def __init__(self) -> None:
        self.rows: list[list[Marker]] = []
        self._index: dict[str, int] = {}

    def add(self, markers: list[Marker]) -> int:
        index = self._index.setdefault(to_json(markers) if markers else "", len(self.rows))
        if index == len(self.rows):
            self.rows.append(markers)
        return index


def apply_rules(items: Iterable[pytest.Item], suite: SuiteRules, binary: Channel) -> None:
    """Adds the `accel` marker where a rule, or another project's marker, gives it keys."""
    names = {"accel", *suite.markers}
    table = MarkerTable()
    candidates: list[pytest.Item] = []
    tests: list[tuple[str, int]] = []
    for item in items:
        marks = [mark for mark in item.iter_markers() if mark.name in names]
        markers = [_described(mark) for mark in marks]
        size = getattr(getattr(item, "cls", None), "world_size", None)
        if isinstance(size, (int, list, tuple)):
            markers.append(Marker(name="cls.world_size", args=[plain_value(size)], kwargs={}))
        if suite.patterns or any(marker.name != "accel" for marker in markers):
            candidates.append(item)
            tests.append((item.nodeid, table.add(markers)))
    if candidates:
        answer = binary.ask(Infer(tests=tests, markers=table.rows), Inferred)
        for item, keywords in zip(candidates, answer.keywords, strict=True):
            if keywords is not None:
                item.add_marker(pytest.mark.accel(**keywords))
