"""Markers on their way to the binary, rules on their way back, and one item for each variant."""

from __future__ import annotations

import copy
import json
import math
import operator
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

import pytest

from accelrun.channel import Channel
from accelrun.spool import text_of

#: The variant that an item stands for.
VARIANT = pytest.StashKey[str]()
#: Deeper values than this are no need in any project's markers.
_DEPTH = 4


def _plain(value: Any, depth: int = _DEPTH) -> object:
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if depth and isinstance(value, Mapping):
        return {text_of(key): _plain(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item, depth - 1) for item in value]
    try:
        number = operator.index(value)
    except TypeError:
        return text_of(value)
    return number if abs(number) < 2**63 else "a number that is too large"


def _described(mark: pytest.Mark) -> dict[str, object]:
    return {"name": mark.name, "args": _plain(mark.args), "kwargs": _plain(mark.kwargs)}


def accel_markers(item: pytest.Item) -> list[dict[str, object]]:
    return [_described(mark) for mark in item.iter_markers("accel")]


class Table:
    """Stores each list of markers once, since a suite has many tests and few needs."""

    def __init__(self) -> None:
        self.rows: list[list[dict[str, object]]] = []
        self._index: dict[str, int] = {}

    def add(self, markers: list[dict[str, object]]) -> int:
        index = self._index.setdefault(json.dumps(markers) if markers else "", len(self.rows))
        if index == len(self.rows):
            self.rows.append(markers)
        return index


def apply_rules(items: Iterable[pytest.Item], suite: Mapping[str, Any], binary: Channel) -> None:
    """Adds the `accel` marker where a rule, or another project's marker, gives a need."""
    names = {"accel", *suite["markers"]}
    table = Table()
    asked: list[pytest.Item] = []
    tests: list[tuple[str, int]] = []
    for item in items:
        marks = [mark for mark in item.iter_markers() if mark.name in names]
        if any(mark.name == "accel" for mark in marks):
            continue
        markers = [_described(mark) for mark in marks]
        size = getattr(getattr(item, "cls", None), "world_size", None)
        if isinstance(size, (int, list, tuple)):
            markers.append({"name": "cls.world_size", "args": [_plain(size)]})
        if markers or suite["patterns"]:
            asked.append(item)
            tests.append((item.nodeid, table.add(markers)))
    if asked:
        answer = binary.ask("infer", tests=tests, markers=table.rows)
        for item, keywords in zip(asked, answer["keywords"], strict=True):
            if keywords is not None:
                item.add_marker(pytest.mark.accel(**keywords))


def with_variant(name: str, variant: str) -> str:
    return f"{name[:-1]}-{variant}]" if name.endswith("]") else f"{name}[{variant}]"


def _become(item: Any, variant: str) -> None:
    """pytest has no public way to change an id, and `parametrize` does not reach unittest."""
    nodeid = with_variant(item.nodeid, variant)
    if hasattr(item, "_id"):
        item._id = type(item._id).parse(nodeid)
    else:
        item._nodeid = nodeid
    item.extra_keyword_matches = {*item.extra_keyword_matches, with_variant(item.name, variant)}
    item.stash[VARIANT] = variant


def _listed_copy(item: pytest.Item, variant: str) -> pytest.Item:
    """An item to list and select. Only the variant's own workers run it, as the original."""
    listed = copy.copy(item)
    listed.own_markers = list(item.own_markers)
    listed.stash = pytest.Stash()
    listed.keywords = type(item.keywords)(listed)  # type: ignore[call-arg]
    listed.keywords.update(item.keywords)
    _become(listed, variant)
    listed.name = with_variant(item.name, variant)
    return listed


class Needs:
    """The collection hooks of a run under `--accel`."""

    def __init__(
        self, suite: Mapping[str, Any], binary: Channel, lists: bool, variant: str | None = None
    ) -> None:
        self._suite = suite
        self._binary = binary
        self._lists = lists
        self._variant = variant

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Early enough for ids on the command line, and for `--lf`, to name a variant."""
        report = yield
        report.result[:] = self._expanded(report.result)
        return report

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Runs after the conftests have added their markers, and before `-m` and `-k` select."""
        apply_rules(items, self._suite, self._binary)
        items[:] = self._expanded(items)

    def _expanded(self, nodes: Sequence[Any]) -> list[Any]:
        if not self._lists and self._variant is None:
            return list(nodes)
        expanded = []
        for node in nodes:
            variants = self._variants_of(node) if isinstance(node, pytest.Item) else []
            if variants and self._lists:
                expanded += [_listed_copy(node, variant) for variant in variants]
                continue
            if self._variant in variants:
                _become(node, self._variant)
            expanded.append(node)
        return expanded

    def _variants_of(self, item: pytest.Item) -> list[str]:
        if VARIANT in item.stash:
            return []
        marked = (mark.kwargs.get("variants") for mark in item.iter_markers("accel"))
        names = _plain(self._suite["variants"] or next(filter(None, marked), []))
        # The binary refuses the marker if these are not names.
        return list(dict.fromkeys(map(str, names if isinstance(names, list) else [names])))
