"""What the code for each plugin is given, and how it sends a result from worker to controller."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import pytest

#: The first worker is the collector. A lister is the user's pytest under `--collect-only`.
Role = Literal["controller", "lister", "collector", "worker"]


class Process:
    """A pytest process that has read its options, and has not yet configured its plugins."""

    def __init__(
        self, config: pytest.Config, role: Role, warn: Callable[[str], None], is_rank: bool = False
    ) -> None:
        self.config = config
        self.role = role
        self.is_worker = role in ("collector", "worker")
        #: The process was started as a rank of a gang. A fork that became one later does not count.
        self.is_rank = is_rank
        #: Adds a warning to the run's summary. pytest's own could be filtered, or made errors.
        self.warn = warn

    def register(self, hooks: object) -> None:
        self.config.pluginmanager.register(hooks)

    def register_unless_present(self, kind: type, **arguments: object) -> None:
        """Registers hooks that a plugin itself registers only where it finds pytest-xdist."""
        if not any(isinstance(it, kind) for it in self.config.pluginmanager.get_plugins()):
            self.register(kind(**arguments))


def attach(report: pytest.TestReport | pytest.CollectReport, name: str, data: object) -> None:
    """Sends data to the controller with a report, so only that of the attempt that counts."""
    vars(report)[f"accelrun_{name}"] = data


def detach(report: pytest.TestReport | pytest.CollectReport, name: str) -> Any:
    return vars(report).pop(f"accelrun_{name}", None)
