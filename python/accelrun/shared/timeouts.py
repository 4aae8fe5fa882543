"""The limit that a plugin gives a test, which the binary keeps too."""

from __future__ import annotations

from collections.abc import Callable

import pytest

from accelrun.protocol import PluginTimeout

#: Set by the code for the plugin that gives tests a limit.
READER = pytest.StashKey[Callable[[pytest.Item], PluginTimeout | None]]()


def of(item: pytest.Item) -> PluginTimeout | None:
    reader = item.config.stash.get(READER, None)
    return None if reader is None else reader(item)
