"""Every feature that a suite can be given, by name."""

from fidelity.features import (
    cards,
    commands,
    endings,
    failures,
    gangs,
    hangs,
    markers,
    memory,
    neighbours,
    order,
    retries,
    skips,
)
from fidelity.features.table import FEATURES

__all__ = [
    "FEATURES",
    "cards",
    "commands",
    "endings",
    "failures",
    "gangs",
    "hangs",
    "markers",
    "memory",
    "neighbours",
    "order",
    "retries",
    "skips",
]
