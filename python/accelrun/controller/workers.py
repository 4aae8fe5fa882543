"""Gives each worker its setup, and shows it to plugins as pytest-xdist would."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.controller.launch import LaunchBuilder
from accelrun.controller.worker_count import WorkerCount
from accelrun.protocol import Launch, WorkerExited, WorkerInput, WorkerReady, WorkerStarting
from accelrun.shared import spool


class Workers:
    def __init__(
        self,
        config: pytest.Config,
        builder: LaunchBuilder,
        launch: Launch,
        count: WorkerCount,
        dist: str,
    ) -> None:
        self._config = config
        self._builder = builder
        self._launch = launch
        self._count = count
        self._dist = dist
        self._nodes: dict[int, _Node] = {}
        self._unannounced: list[int] = []

    def starting(self, message: WorkerStarting) -> WorkerInput:
        worker, name = message.worker, f"gw{message.slot}"
        temp = compat.base_temp_folder(self._config)
        # pytest wipes the folder that it is given, and a worker's name is used again.
        basetemp = None if temp is None else str(temp / f"popen-{name}-{worker}")
        setup = self._builder.setup(self._launch, self._count, name, basetemp, self._dist)
        self._nodes[worker] = _Node(self._config, setup.workerinput)
        return WorkerInput(worker=worker, data=setup.pack())

    def ready(self, message: WorkerReady, ids: list[str]) -> None:
        """Announces a ready worker, or holds it while `ids`, the collector's list, is empty."""
        self._unannounced.append(message.worker)
        if ids:
            self.announce(ids)

    def announce(self, ids: list[str]) -> None:
        """Tells plugins of the workers that are ready, and of the suite."""
        while self._unannounced:
            if (node := self._nodes.get(self._unannounced.pop(0))) is not None:
                node.ready(ids)

    def exited(self, message: WorkerExited) -> None:
        if (node := self._nodes.pop(message.worker, None)) is not None:
            node.down(spool.unpack(message.output) if message.output else None, message.error)


class _Node:
    """A worker, as plugins that support pytest-xdist expect to see one in the controller."""

    def __init__(self, config: pytest.Config, workerinput: dict[str, Any]) -> None:
        self.config = config
        self.workerinput = workerinput
        self.nodemanager = SimpleNamespace(roots=[])
        self.gateway = compat.local_gateway(workerinput["workerid"])
        self._call("pytest_configure_node")

    def ready(self, ids: list[str]) -> None:
        self._call("pytest_testnodeready")
        self._call("pytest_xdist_node_collection_finished", ids=ids)

    def down(self, output: dict[str, Any] | None, error: str | None) -> None:
        # Plugins know a worker that crashed by its not having the attribute.
        if output is not None:
            self.workeroutput = output
        self._call("pytest_testnodedown", error=error)

    def _call(self, name: str, **arguments: object) -> None:
        hook = getattr(self.config.hook, name, None)
        if hook is not None:
            hook(node=self, **arguments)
