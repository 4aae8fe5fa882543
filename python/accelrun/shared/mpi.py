"""Reads the markers of mpi-pytest and pytest-isolate-mpi, whether or not those are installed."""

from __future__ import annotations

import sys
from typing import Any

import pytest

from accelrun.protocol import Marker
from accelrun.shared.markers import plain_value

_DEFAULT_NPROCS = 3


def _count(value: Any) -> int | None:
    """A single number of ranks. A list of several is left for the plugin to expand into tests."""
    value = plain_value(value)
    (number,) = value if isinstance(value, list) and len(value) == 1 else [value]
    return number if type(number) is int and number > 0 else None


def ranks_of(item: pytest.Item) -> tuple[int | None, list[Marker]]:
    """How many ranks a test asks for, and what else its marker means."""
    for mark in item.iter_markers():
        if mark.name in ("parallel", "mpi"):
            params = getattr(getattr(item, "callspec", None), "params", {})
            if mark.name == "parallel":
                return _of_parallel(mark, params), []
            return _of_mpi(mark, params)
    return None, []


def _of_parallel(mark: pytest.Mark, params: dict[str, Any]) -> int | None:
    """Reads `parallel`. Others use that name too, so without the plugin only `nprocs=` counts."""
    bare = (*mark.args, _DEFAULT_NPROCS)[0] if "pytest_mpi.plugin" in sys.modules else None
    ranks = _count(params.get("_nprocs", mark.kwargs.get("nprocs", bare)))
    return None if ranks == 1 else ranks


def _of_mpi(mark: pytest.Mark, params: dict[str, Any]) -> tuple[int | None, list[Marker]]:
    """Reads `mpi`. A test that sets `threads` is left to the plugin, which starts its processes."""
    ranks = _count(params.get("mpi_ranks", mark.kwargs.get("ranks")))
    if ranks is None or mark.kwargs.get("threads") is not None:
        return None, []
    # The plugin promises each test processes of its own.
    keywords: dict[str, object] = {"isolate": "test"}
    if (timeout := mark.kwargs.get("timeout")) is not None:
        keywords["timeout"] = f"{timeout}{mark.kwargs.get('unit', 's')}"
    return ranks, [Marker(name="accel", args=[], kwargs=keywords)]
