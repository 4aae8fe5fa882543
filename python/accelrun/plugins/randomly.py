"""pytest-randomly: workers get the run's seed, which it passes on only through pytest-xdist."""

from __future__ import annotations

from typing import Any

import pytest

from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    if process.role == "controller":
        process.register(_PassesSeed())


class _PassesSeed:
    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["randomly_seed"] = node.config.option.randomly_seed
