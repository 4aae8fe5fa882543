"""A worker's entry point: waits for its setup, and runs pytest with it."""

from __future__ import annotations

import os
import signal
import sys

import pytest

from accelrun.protocol import BINARY_TO_WORKER, Begin, Exiting
from accelrun.shared import spool
from accelrun.shared.channel import Channel, ChannelClosed
from accelrun.shared.payloads import WorkerSetup
from accelrun.worker.plugin import Worker


def main(fd: int, usual_gc_threshold: tuple[int, int, int]) -> int:
    os.set_inheritable(fd, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    binary = Channel(fd, BINARY_TO_WORKER)
    try:
        begin = binary.expect(Begin)
        setup = WorkerSetup.unpack(begin.data)
        worker = Worker(binary, begin, setup, usual_gc_threshold)
        sys.argv = setup.workerinput["mainargv"]
        status = pytest.main(setup.args, [_Registrar(worker), *setup.plugins])
        code, error = worker.judge_exit(status)
        binary.send(Exiting(output=spool.pack(worker.workeroutput), error=error))
    except (ChannelClosed, KeyboardInterrupt):
        return pytest.ExitCode.INTERRUPTED
    return code


class _Registrar:
    """`pytest.main` takes plugins, but no names for them."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        self._worker.register(pluginmanager)
