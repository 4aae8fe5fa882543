"""Joins tests that must run in one worker, for any number of reasons, into groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import pytest

#: Given the suite, it names sets of tests that belong together. They may overlap.
Relation = Callable[[Sequence[pytest.Item]], Iterable[Sequence[pytest.Item]]]

_RELATIONS = pytest.StashKey[list[Relation]]()


def add_relation(config: pytest.Config, relation: Relation) -> None:
    config.stash.setdefault(_RELATIONS, []).append(relation)


def related(items: Sequence[pytest.Item]) -> list[Sequence[pytest.Item]]:
    relations = items[0].config.stash.get(_RELATIONS, []) if items else []
    return [tests for relation in relations for tests in relation(items) if len(tests) > 1]


def numbered(
    items: Sequence[pytest.Item], sets: Iterable[Sequence[pytest.Item]]
) -> list[int | None]:
    """Each test's group number. Sets that share a test become one group."""
    # A variant's copy of an item is equal only to itself, so items serve as keys.
    leaders: dict[pytest.Item, pytest.Item] = {}

    def leader(item: pytest.Item) -> pytest.Item:
        while (above := leaders.setdefault(item, item)) is not item:
            leaders[item] = leaders[above]
            item = leaders[item]
        return item

    for first, *others in sets:
        head = leader(first)
        for other in others:
            leaders[leader(other)] = head
    numbers: dict[pytest.Item, int] = {}
    return [
        numbers.setdefault(leader(item), len(numbers)) if item in leaders else None
        for item in items
    ]
