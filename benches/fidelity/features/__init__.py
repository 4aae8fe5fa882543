"""Every feature that a suite can be given, by name."""

from fidelity.features import (
    cards,
    endings,
    failures,
    hangs,
    markers,
    memory,
    neighbours,
    order,
    skips,
)
from fidelity.features.table import FEATURES

__all__ = [
    "FEATURES",
    "cards",
    "endings",
    "failures",
    "hangs",
    "markers",
    "memory",
    "neighbours",
    "order",
    "skips",
]
