"""Gives a test the need that a plugin implies."""

from __future__ import annotations

import pytest


def declares_size(item: pytest.Item) -> bool:
    marks = item.iter_markers("accel")
    return any(
        mark.kwargs.get(key) is not None
        for mark in marks
        for key in ("devices", "memory", "roles", "ranks")
    )


def uses_fixture(item: pytest.Item, name: str) -> bool:
    return name in getattr(item, "fixturenames", ())
