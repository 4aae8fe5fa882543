"""Every feature that a suite can be given, by name."""

from fidelity.features import (
    adapting,
    commands,
    failures,
    gangs,
    hosts,
    markers,
    memory,
    order,
    processes,
    retries,
    skips,
)
from fidelity.features.table import FEATURES

__all__ = [
    "FEATURES",
    "adapting",
    "commands",
    "failures",
    "gangs",
    "hosts",
    "markers",
    "memory",
    "order",
    "processes",
    "retries",
    "skips",
]
