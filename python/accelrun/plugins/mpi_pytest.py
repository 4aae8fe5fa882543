"""mpi-pytest: it runs a test in place under mpiexec, but refuses to in a worker of pytest-xdist."""

from __future__ import annotations

import sys

from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    if process.is_worker:
        vars(sys.modules["pytest_mpi.plugin"])["_xdist_active"] = lambda _session: False
