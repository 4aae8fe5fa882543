"""pytest-order: tests whose order was asked for run in one worker, which keeps that order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pytest

from accelrun.plugins.process import Process
from accelrun.shared import groups


def adapt(process: Process) -> None:
    groups.add_relation(process.config, _numbered)
    groups.add_relation(process.config, _relative)
    if process.role == "collector":
        process.register(_WarnsOfOthers(process))


def _has_number(item: pytest.Item) -> bool:
    prefix = item.config.getoption("order_marker_prefix", None)
    for mark in item.iter_markers():
        if mark.name == "order" and (mark.args or mark.kwargs.get("index") is not None):
            return True
        if prefix and mark.name.startswith(prefix) and mark.name[len(prefix) :][:1].isdigit():
            return True
    return False


def _scope_of(item: pytest.Item) -> object:
    """The scope within which pytest-order compares this test's number with others."""
    option, path = item.config.option, item.nodeid.partition("::")[0]
    if option.order_scope == "class":
        return path, getattr(item, "cls", None)
    if option.order_scope == "module":
        return path
    return tuple(path.split("/")[: option.order_scope_level or 0])


def _numbered(items: Sequence[pytest.Item]) -> Iterator[Sequence[pytest.Item]]:
    """Groups the numbered tests with the rest of their files, which a number also orders."""
    files = {(_scope_of(item), item.path) for item in items if _has_number(item)}
    scopes: dict[object, list[pytest.Item]] = {}
    for item in items if files else ():
        if (scope := _scope_of(item), item.path) in files:
            scopes.setdefault(scope, []).append(item)
    yield from scopes.values()


def _relative(items: Sequence[pytest.Item]) -> Iterator[Sequence[pytest.Item]]:
    labels = [(item, label) for item in items for label in _labels(item)]
    #: The ids and tests that a label can name, by the last part of a test's or a class's id.
    by_name: dict[str, list[tuple[str, pytest.Item]]] = {}
    for item in items if labels else ():
        function = item.nodeid.partition("[")[0]
        for nodeid in (function, function.rpartition("::")[0]):
            by_name.setdefault(nodeid.rpartition("::")[2], []).append((nodeid, item))
    for item, label in labels:
        others = [
            other
            for nodeid, other in by_name.get(label.rpartition("::")[2], ())
            # A label leaves out the start that the two ids have in common.
            if nodeid.endswith(label) and item.nodeid.startswith(nodeid.removesuffix(label))
        ]
        yield [item, *others]


def _labels(item: pytest.Item) -> Iterator[str]:
    for mark in item.iter_markers("order"):
        for key in ("before", "after"):
            labels = mark.kwargs.get(key) or ()
            yield from map(str, labels if isinstance(labels, (list, tuple)) else [labels])


class _WarnsOfOthers:
    def __init__(self, process: Process) -> None:
        self._process = process

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        kept = {item for group in _numbered(session.items) for item in group}
        scopes = set(map(_scope_of, kept))
        others = [it for it in session.items if it not in kept and _scope_of(it) in scopes]
        if others:
            self._process.warn(
                f"pytest-order's numbers do not place a test before or after {others[0].nodeid} "
                "and others in files without a number; pass --order-scope=module if each file "
                "stands alone, or else give those files a number too"
            )
