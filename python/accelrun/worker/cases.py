"""Tells whether a test function has the same cases in two processes.

One whose parameters depend on the number of devices has not, and `mesh0` is then another case.
"""

from __future__ import annotations

from collections.abc import Generator
from zlib import crc32

import pytest


def _function(name: str) -> str:
    """absl and its like put the case's number at the end of the function's name."""
    return name.partition("[")[0].rstrip("0123456789")


class Cases:
    def __init__(self) -> None:
        #: By the id of the module or class, and the function.
        self._checksums: dict[tuple[str, str], int] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Comes before variants add their cases, and before any is deselected."""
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
