"""`--accel-shard`, as pytest sees it: the other shards' tests are deselected. The binary splits."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TypeVar

import pytest

from accelrun.protocol import Shard, ShardRequest, Split
from accelrun.shared import xdist
from accelrun.shared.binary import Binary, BinaryError
from accelrun.shared.fixture_keys import FixtureSets

T = TypeVar("T")


class Sharding:
    def __init__(self, binary: Binary, request: ShardRequest, dist: str) -> None:
        self._binary = binary
        self._request = request
        self._dist = dist
        self._left_out = 0

    def select(self, tests: Sequence[T], shard: Shard) -> tuple[list[T], list[T]]:
        """This shard's tests, and the others."""
        kept = set(shard.own)
        others = [test for index, test in enumerate(tests) if index not in kept]
        self._left_out = len(others)
        return [tests[index] for index in shard.own], others

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Splits the list under `--collect-only` and its like, where the controller collects."""
        yield
        groups = xdist.group_numbers(items, self._dist)
        sets = FixtureSets()
        tests = [(it.nodeid, group, sets.add(it)) for it, group in zip(items, groups, strict=True)]
        question = Split(shard=self._request, tests=tests, fixtures=sets.table())
        try:
            shard = self._binary.ask(question, Shard)
        except BinaryError as error:
            raise error.for_pytest() from None
        items[:], others = self.select(items, shard)
        config.hook.pytest_deselected(items=others)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """An empty shard is no failure. An empty suite still is."""
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._left_out:
            session.exitstatus = pytest.ExitCode.OK
