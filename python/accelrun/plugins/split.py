"""pytest-split: only the controller stores durations, since only it has them all."""

from __future__ import annotations

from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    if process.is_worker:
        # A worker that ends would rewrite the file while one that starts is reading it.
        process.config.option.store_durations = False
