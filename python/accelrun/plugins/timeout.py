"""pytest-timeout: the binary keeps each test's limit too, in case the plugin cannot."""

from __future__ import annotations

import math

import pytest
import pytest_timeout

from accelrun.plugins.process import Process
from accelrun.protocol import PluginTimeout
from accelrun.shared import timeouts

_settings_of = pytest_timeout._get_item_settings


def adapt(process: Process) -> None:
    if process.is_worker:
        process.config.stash[timeouts.READER] = _limit


def _limit(item: pytest.Item) -> PluginTimeout | None:
    try:
        settings = _settings_of(item)
    except (TypeError, ValueError):
        return None  # The plugin itself reports a bad marker, as the test runs.
    if settings.timeout is None or not math.isfinite(settings.timeout):
        return None
    return (
        settings.timeout,
        item.get_closest_marker("timeout") is not None,
        bool(settings.func_only),
    )
