"""A worker's entry point: waits for its setup, and runs pytest with it."""

from __future__ import annotations

import os
import signal
import sys

import pytest

from accelrun.protocol import BINARY_TO_WORKER, Begin, Exiting, Lead, unexpected
from accelrun.shared import spool
from accelrun.shared.channel import Channel, ChannelClosed
from accelrun.worker import gang
from accelrun.worker.exit_handlers import ExitHandlers
from accelrun.worker.identity import Identity
from accelrun.worker.plugin import Worker


def main(address: str, usual_gc_threshold: tuple[int, int, int]) -> int:
    """`address` is the number of the worker's socket or, under mpiexec, the path of its gang's."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        binary, begin = _connect(address)
    except (ChannelClosed, KeyboardInterrupt):
        return pytest.ExitCode.INTERRUPTED
    exit_handlers = ExitHandlers(binary)
    try:
        identity = Identity(begin)
        worker, setup = Worker(binary, identity, usual_gc_threshold), identity.setup
        sys.argv = setup.workerinput["mainargv"]
        status = pytest.main(setup.args, [_Registrar(worker), *setup.plugins])
        code, error = worker.judge_exit(status)
        binary.send(Exiting(output=spool.pack(worker.workeroutput), error=error))
    except (ChannelClosed, KeyboardInterrupt):
        return pytest.ExitCode.INTERRUPTED
    finally:
        exit_handlers.begin_exit()
    worker.exit_if_disposable(code)
    return code


def _connect(address: str) -> tuple[Channel, Begin]:
    fd = int(address) if address.isdecimal() else gang.split(address, [gang.mpi_rank()])
    os.set_inheritable(fd, False)
    binary = Channel(fd, BINARY_TO_WORKER)
    if isinstance(message := binary.receive(), Lead):
        gang.become_rank(message, fd)
        message = binary.receive()
    if not isinstance(message, Begin):
        raise unexpected(message, "Begin")
    message.rank_env.apply(os.environ)
    return binary, message


class _Registrar:
    """Lets the worker register its plugins, since `pytest.main` takes no names for them."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        self._worker.register(pluginmanager)
