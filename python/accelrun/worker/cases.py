"""Tells whether a test function has the same cases in two processes.

If its parameters depend on the number of devices it has not, and `mesh0` is then another case.
"""

from __future__ import annotations

from collections.abc import Generator
from zlib import crc32

import pytest


def _function(name: str) -> str:
    """A test's function, without parameters, or the case number that absl and its like append."""
    return name.partition("[")[0].rstrip("0123456789")


class Cases:
    def __init__(self) -> None:
        #: The checksum of each function's cases, by its module's or class's id and its name.
        self._checksums: dict[tuple[str, str], int] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Sums the cases before variants add theirs, and before any is deselected."""
        report = yield
        checksums: dict[tuple[str, str], int] = {}
        for node in report.result:
            key = collector.nodeid, _function(node.name)
            checksums[key] = checksums.get(key, 0) ^ crc32(node.name.encode(errors="replace"))
        self._checksums.update(checksums)
        return report

    def checksum(self, item: pytest.Item) -> int:
        parent = "" if item.parent is None else item.parent.nodeid
        return self._checksums.get((parent, _function(item.name)), 0)
