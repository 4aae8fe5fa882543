"""A worker's entry point: waits for its setup, and runs pytest with it."""

from __future__ import annotations

import os
import signal
import sys

import pytest

from accelrun.protocol import BINARY_TO_WORKER, Begin, Exiting
from accelrun.shared import spool
from accelrun.shared.channel import Channel, ChannelClosed
from accelrun.worker.identity import Identity
from accelrun.worker.plugin import Worker
from accelrun.worker.snapshot import quick_exit


def main(fd: int, usual_gc_threshold: tuple[int, int, int]) -> int:
    os.set_inheritable(fd, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    binary = Channel(fd, BINARY_TO_WORKER)
    try:
        identity = Identity(binary.expect(Begin))
        worker, setup = Worker(binary, identity, usual_gc_threshold), identity.setup
        sys.argv = setup.workerinput["mainargv"]
        status = pytest.main(setup.args, [_Registrar(worker), *setup.plugins])
        code, error = worker.judge_exit(status)
        binary.send(Exiting(output=spool.pack(worker.workeroutput), error=error))
    except (ChannelClosed, KeyboardInterrupt):
        return pytest.ExitCode.INTERRUPTED
    if worker.is_disposable:
        quick_exit.if_safe(code)
    return code


class _Registrar:
    """`pytest.main` takes plugins, but no names for them."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        self._worker.register(pluginmanager)
