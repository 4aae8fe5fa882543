"""The controller's plugin: checks its options and sets up the run. It runs no test."""

from __future__ import annotations

import argparse
import sys

import pytest

from accelrun.controller.run import Run
from accelrun.controller.shard import Sharding
from accelrun.controller.start import RunOptions, path_from, shard_request
from accelrun.plugins.active import adapt_all
from accelrun.plugins.process import Process
from accelrun.shared import xdist
from accelrun.shared.collection import CollectionHooks
from accelrun.shared.main_process import MainProcess

_NO_DEBUGGER = (
    "{flag} needs a terminal, which the workers of --accel do not have. Run that one test under a "
    "lease:\n    accelrun exec -- pytest {flag} path/to/test_file.py::test_name"
)


class Controller(MainProcess):
    """With `--collect-only` and its like it starts no worker, and pytest lists the tests itself."""

    def __init__(self, config: pytest.Config, option: argparse.Namespace) -> None:
        self._sys_path = list(sys.path)
        listing = ("collectonly", "showfixtures", "show_fixtures_per_test", "markers", "cacheshow")
        self._only_lists = any(getattr(option, name, False) for name in listing)
        report = None if self._only_lists else path_from(config, option.accel_report)
        super().__init__(config, option, report)
        if self._only_lists:
            hooks = CollectionHooks(self.welcome.suite, self.binary, lists=True)
            config.pluginmanager.register(hooks)
        else:
            self.stay_off_the_devices()
            # This makes pytest-cov gather what the workers measure.
            config.known_args_namespace.dist = "load"
        self._workers: int | None = None

    def prepare(self) -> None:
        option = self.config.option
        for flag, name in [("--pdb", "usepdb"), ("--trace", "trace")]:
            if getattr(option, name, False):
                raise pytest.UsageError(_NO_DEBUGGER.format(flag=flag))
        dist = getattr(option, "dist", "no")
        if dist == "each" or getattr(option, "tx", None):
            raise pytest.UsageError(
                "--accel starts its own workers; leave out --tx and --dist each"
            )
        processes = getattr(option, "numprocesses", None)
        if isinstance(processes, int) and processes < 0:
            raise pytest.UsageError(f"-n {processes}: write a number of workers from 1, or auto")
        self._workers = option.accel_workers or (
            max(processes, 1) if isinstance(processes, int) else None
        )
        if (most := getattr(option, "maxprocesses", None)) and most < self._worker_limit():
            self._workers = most
        xdist.switch_off(option)
        adapt_all(Process(self.config, "lister" if self._only_lists else "controller", self._warn))
        sharding = None
        if (shard := shard_request(self.config)) is not None:
            sharding = Sharding(self.binary, shard, dist)
            self.config.pluginmanager.register(sharding, "accelrun-shard")
        if not self._only_lists:
            run_options = RunOptions(
                workers=self._workers,
                worker_limit=self._worker_limit(),
                dist=dist,
                sys_path=self._sys_path,
            )
            self.config.pluginmanager.register(Run(self, run_options, sharding))

    def _warn(self, text: str) -> None:
        self.summary.append(("warning", f"warning: {text}"))

    def _worker_limit(self) -> int:
        return self._workers or self.welcome.default_workers

    def describe_workers(self) -> str:
        limit, most = self._worker_limit(), self.welcome.most_workers
        text = f"; {'' if self._workers else 'up to '}{limit} worker{'s' * (limit != 1)}"
        if most is not None and most < limit:
            text += f", of which {most} can have a device, since each admits one process"
        return text
