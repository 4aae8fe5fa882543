"""Turns pytest's command line into what workers are started with."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
import tempfile
from pathlib import Path

import pytest

from accelrun import _internals
from accelrun.controller import compile_cache
from accelrun.controller.worker_count import WorkerCount
from accelrun.protocol import Launch
from accelrun.shared.payloads import WorkerSetup

#: Nearly all that a process allocates while it starts lives on, so garbage is seldom collected
#: then.
STARTING_GC_THRESHOLD = 100_000
_BOOT = (
    "import gc, sys; usual = gc.get_threshold(); gc.set_threshold({threshold}); "
    "sys.path[:] = {path}; from accelrun.worker.main import main; "
    "sys.exit(main(sys.argv[1], usual))"
)


class LaunchBuilder:
    """Builds the workers' options: for the head start, and again when the run starts."""

    def __init__(self, config: pytest.Config, sys_path: list[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="accelrun-"))
        self._config = config
        self.sys_path = sys_path
        self._inherited = set(os.environ)
        self._uid = os.urandom(16).hex()
        torch = next(iter(importlib.metadata.distributions(name="torch")), None)
        self._torch = None if torch is None else torch.version

    def options(self, option: argparse.Namespace, workers: WorkerCount, paths: list[str]) -> Launch:
        unbuffered = ["-u"] if getattr(option, "capture", None) == "no" else []
        boot = _BOOT.format(threshold=STARTING_GC_THRESHOLD, path=ascii(self.sys_path))
        return Launch(
            command=[sys.executable, *_internals.interpreter_flags(), *unbuffered, "-c", boot],
            method=option.accel_start,
            folder=str(self.folder),
            workers=workers.asked,
            max_workers=workers.cap,
            per_device=option.accel_per_device,
            caches=compile_cache.caches(self._config, option, self.folder),
            suite_variables=compile_cache.suite_variables(self._inherited),
            selective=_selects_few(option, paths),
            is_shard=bool(option.accel_shard),
            has_journal=bool(option.accel_resume),
            torch=self._torch,
            python=f"{sys.implementation.cache_tag}{sys.abiflags}",
            uid=self._uid,
        )

    def setup(
        self, launch: Launch, workers: WorkerCount, name: str, basetemp: str | None, dist: str
    ) -> WorkerSetup:
        invocation = self._config.invocation_params
        return WorkerSetup(
            workerinput={
                "workerid": name,
                "workercount": workers.limit,
                "testrunuid": self._uid,
                "mainargv": sys.argv,
            },
            args=[*self._same_root(), *invocation.args],
            plugins=[plugin for plugin in invocation.plugins or () if isinstance(plugin, str)],
            basetemp=basetemp,
            dist=dist,
            warning_filters=compile_cache.warning_filters(launch),
        )

    def _same_root(self) -> list[str]:
        """Pins the workers' root, which pytest would derive from words that by then name files."""
        ini = self._config.inipath
        return [f"--rootdir={self._config.rootpath}", *([] if ini is None else ["-c", str(ini)])]


def _selects_few(option: argparse.Namespace, paths: list[str]) -> bool:
    return bool(
        option.keyword
        or option.accel_variant
        or getattr(option, "lf", False)
        or "accel" in option.markexpr
        or (paths and all("::" in path for path in paths))
    )
