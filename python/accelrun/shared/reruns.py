"""How often a plugin lets a test run again. After a crash only the binary can do that."""

from __future__ import annotations

import pytest


def allowed(item: pytest.Item) -> int:
    if not item.config.pluginmanager.has_plugin("rerunfailures"):
        return 0
    marker = item.get_closest_marker("flaky")
    if marker is None:
        return int(item.config.getoption("reruns", None) or 0)
    return int(marker.kwargs.get("reruns", marker.args[0] if marker.args else 1))
