"""Reads what a test has declared, for plugins that imply a need of their own."""

from __future__ import annotations

import pytest


def has_key(item: pytest.Item, key: str) -> bool:
    return any(mark.kwargs.get(key) for mark in item.iter_markers("accel"))


def declares_size(item: pytest.Item) -> bool:
    keys = ("devices", "memory", "roles", "ranks")
    return any(m.kwargs.get(key) is not None for m in item.iter_markers("accel") for key in keys)


def uses_fixture(item: pytest.Item, name: str) -> bool:
    return name in getattr(item, "fixturenames", ())
