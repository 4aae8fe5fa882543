"""Collection under `--accel`: each test gets its need, and one item for each of its variants."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.commands.items import CommandFile, is_settings_file
from accelrun.protocol import SuiteRules
from accelrun.shared.channel import Channel
from accelrun.shared.markers import apply_rules, plain_value

#: The variant that an item stands for.
VARIANT = pytest.StashKey[str]()


def with_variant(name: str, variant: str) -> str:
    return f"{name[:-1]}-{variant}]" if name.endswith("]") else f"{name}[{variant}]"


def without_variant(name: str, variant: str) -> str:
    alone = f"[{variant}]"
    return name.removesuffix(alone) if name.endswith(alone) else f"{name[: -len(alone)]}]"


def _assign_variant(item: pytest.Item, variant: str) -> None:
    """Changes a test's id in place, since `parametrize` does not work for unittest's tests."""
    compat.set_nodeid(item, with_variant(item.nodeid, variant))
    item.extra_keyword_matches = {*item.extra_keyword_matches, with_variant(item.name, variant)}
    item.stash[VARIANT] = variant


def _listed_copy(item: pytest.Item, variant: str) -> pytest.Item:
    """A copy to list and select. Only the variant's own workers run the test, as the original."""
    listed = compat.copy_item(item)
    _assign_variant(listed, variant)
    listed.name = with_variant(item.name, variant)
    return listed


class CollectionHooks:
    """A process that `lists` the suite has every variant's items; a worker, only its own."""

    def __init__(
        self, suite: SuiteRules, binary: Channel, lists: bool, variant: str | None = None
    ) -> None:
        self._suite = suite
        self._binary = binary
        self._lists = lists
        self._variant = variant

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CommandFile | None:
        suite = self._suite
        if suite.commands and is_settings_file(file_path, suite):
            return CommandFile.from_parent(parent, path=file_path, commands=suite.commands)
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self,
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Adds the variants early enough for ids on the command line, and `--lf`, to name one."""
        report = yield
        report.result[:] = self._expanded(report.result)
        return report

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        """Runs after the conftests have added their markers, and before `-m` and `-k` select."""
        apply_rules(items, self._suite, self._binary)
        before, items[:] = len(items), self._expanded(items)
        compat.count_as_collected(config, len(items) - before)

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
                _assign_variant(node, self._variant)
            expanded.append(node)
        return expanded

    def _variants_of(self, item: pytest.Item) -> list[str]:
        if VARIANT in item.stash:
            return []
        marked = (mark.kwargs.get("variants") for mark in item.iter_markers("accel"))
        names = plain_value(self._suite.variants or next(filter(None, marked), []))
        # The binary refuses the marker if these are not names.
        return list(dict.fromkeys(map(str, names if isinstance(names, list) else [names])))
