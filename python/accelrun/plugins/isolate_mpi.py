"""pytest-isolate-mpi: in a gang's rank it must not start ranks of its own."""

from __future__ import annotations

from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    if process.is_rank:
        process.config.option.no_mpi_isolation = True
