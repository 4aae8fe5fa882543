"""The controller: the user's pytest under `--accel`. It collects nothing and runs no test."""

from __future__ import annotations

import argparse
import sys

import pytest

from accelrun import record, xdist
from accelrun.front import Front
from accelrun.needs import Needs
from accelrun.run import Run
from accelrun.shard import Shard

_NO_DEBUGGER = (
    "{flag} needs a terminal, which the workers of --accel do not have. Run that one test under a "
    "lease:\n    accelrun exec -- pytest {flag} path/to/test_file.py::test_name"
)


class Controller(Front):
    """With `--collect-only` and its like it starts no worker, and pytest lists the tests itself."""

    def __init__(self, config: pytest.Config, asked: argparse.Namespace) -> None:
        self._path = list(sys.path)
        listing = ("collectonly", "showfixtures", "show_fixtures_per_test", "markers", "cacheshow")
        self._only_lists = any(getattr(asked, name, False) for name in listing)
        if not self._only_lists:
            record.discard_stale(config, asked)
        super().__init__(config, asked)
        if self._only_lists:
            config.pluginmanager.register(Needs(self.welcome["suite"], self.binary, lists=True))
        else:
            self.stay_off_the_devices()
            # This makes pytest-cov gather what the workers measure.
            config.known_args_namespace.dist = "load"
        self._workers: int | None = None
        self._dist = "no"

    def prepare(self) -> None:
        option = self.config.option
        for flag, name in [("--pdb", "usepdb"), ("--trace", "trace")]:
            if getattr(option, name, False):
                raise pytest.UsageError(_NO_DEBUGGER.format(flag=flag))
        self._dist = getattr(option, "dist", "no")
        if self._dist == "each" or getattr(option, "tx", None):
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
        if option.accel_shard:
            self.config.pluginmanager.register(Shard(self.binary, self._dist), Shard.NAME)
        if not self._only_lists:
            run = Run(self, self._workers, self._worker_limit(), self._dist, self._path)
            self.config.pluginmanager.register(run)

    def _worker_limit(self) -> int:
        return self._workers or int(self.welcome["default_workers"])

    def describe_workers(self) -> str:
        limit, most = self._worker_limit(), self.welcome["most_workers"]
        text = f"; {'' if self._workers else 'up to '}{limit} worker{'s' * (limit != 1)}"
        if most is not None and most < limit:
            text += f", of which {most} can have a device, since each admits one process"
        return text
