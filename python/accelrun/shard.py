"""`--accel-shard`, as pytest sees it: the other shards' tests are deselected. The binary splits."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import pytest

from accelrun import xdist
from accelrun.binary import Binary, Refusal

T = TypeVar("T")


def request(config: pytest.Config) -> dict[str, str | None] | None:
    option = config.option
    if option.accel_shard is None:
        return None
    history = option.accel_history and str(config.invocation_params.dir / option.accel_history)
    return {"text": option.accel_shard, "history": history or None}


def _part(tests: Sequence[T], own: Sequence[int]) -> tuple[list[T], list[T]]:
    kept = set(own)
    return [tests[place] for place in own], [t for p, t in enumerate(tests) if p not in kept]


class Shard:
    NAME = "accelrun-shard"

    def __init__(self, binary: Binary, dist: str) -> None:
        self._binary = binary
        self._own: Sequence[int] = ()
        self._left_out = 0
        self._dist = dist

    def told(self, own: Sequence[int]) -> None:
        self._own = own

    def narrow(self, listing: dict[str, Any]) -> None:
        """Makes the collector's list this shard's."""
        listing["ids"], others = _part(listing["ids"], self._own)
        listing["deselected"] += others
        self._left_out = len(others)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Only under `--collect-only` and its like does the controller collect."""
        yield
        numbers: dict[str, int] = {}
        groups = (xdist.group_of(item, self._dist) for item in items)
        tests = [
            (item.nodeid, None if group is None else numbers.setdefault(group, len(numbers)))
            for item, group in zip(items, groups, strict=True)
        ]
        try:
            own = self._binary.ask("split", shard=request(config), tests=tests)["own"]
        except Refusal as refusal:
            raise refusal.for_pytest() from None
        items[:], others = _part(items, own)
        self._left_out = len(others)
        config.hook.pytest_deselected(items=others)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """An empty shard is no failure. An empty suite still is."""
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._left_out:
            session.exitstatus = pytest.ExitCode.OK
