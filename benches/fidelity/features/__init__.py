"""Every feature that a suite can be given, by name."""

from fidelity.features import endings, failures, markers, memory, order, skips
from fidelity.features.table import FEATURES

__all__ = ["FEATURES", "endings", "failures", "markers", "memory", "order", "skips"]
