"""The controller's plugin: checks its options and sets up the run. It runs no test."""

from __future__ import annotations

import argparse
import contextlib
import gc
import shutil
import sys
from collections.abc import Iterator

import pytest

from accelrun import options
from accelrun.commands.items import hidden_by_testpaths
from accelrun.controller import compile_cache
from accelrun.controller.launch import STARTING_GC_THRESHOLD, LaunchBuilder
from accelrun.controller.run import Run, RunOptions
from accelrun.controller.shard import Sharding
from accelrun.controller.start import path_from, shard_request
from accelrun.controller.worker_count import WorkerCount
from accelrun.plugins.active import adapt_all
from accelrun.plugins.process import Process
from accelrun.protocol import ConftestsLoaded, HeadStart, LoadingConftests
from accelrun.shared import xdist
from accelrun.shared.collection import CollectionHooks
from accelrun.shared.frozen import FrozenImports
from accelrun.shared.main_process import MainProcess
from accelrun.shared.stacks import Stacks


class Controller(MainProcess):
    """The user's pytest. Under `--collect-only` and its like it lists the tests itself."""

    def __init__(self, config: pytest.Config, option: argparse.Namespace) -> None:
        sys_path = list(sys.path)
        self._only_lists = options.only_lists(option)
        report = None if self._only_lists else path_from(config, option.accel_report)
        super().__init__(config, option, report, will_run=not self._only_lists)
        self._builder: LaunchBuilder | None = None
        if self._only_lists:
            hooks = CollectionHooks(self.welcome.suite, self.binary, lists=True)
            config.pluginmanager.register(hooks)
        else:
            self._frozen = FrozenImports()
            self.stay_off_the_devices()
            # This makes pytest-cov gather what the workers measure.
            config.known_args_namespace.dist = "load"
            self._builder = LaunchBuilder(config, sys_path)
            config.add_cleanup(self._clean_up)
        self._workers = WorkerCount(config, option, self.welcome)
        self._usual_gc_threshold = gc.get_threshold()

    def _clean_up(self) -> None:
        self.binary.close()
        if self._builder is not None:
            shutil.rmtree(self._builder.folder, ignore_errors=True)

    @contextlib.contextmanager
    def loading_conftests(self, option: argparse.Namespace) -> Iterator[None]:
        """Starts the collector early, and has the binary time this load of the conftests."""
        if self._builder is None:
            yield
            return
        self._head_start(self._builder, option)
        path = str(self._builder.folder / "controller.stacks")
        with contextlib.closing(Stacks(path)):
            self.binary.post(LoadingConftests(folder=str(self._builder.folder), stacks=path))
            try:
                yield
            finally:
                self.binary.post(ConftestsLoaded())

    def _head_start(self, builder: LaunchBuilder, option: argparse.Namespace) -> None:
        """Lets the collector load the conftests while this process does."""
        gc.set_threshold(STARTING_GC_THRESHOLD)
        self.config.add_cleanup(self._restore_gc)
        # pytest's cache cannot be asked for its folder yet.
        if option.accel_start != "spawn" and not compile_cache.is_in_pytests_cache(option):
            workers = WorkerCount(self.config, option, self.welcome)
            launch = builder.options(option, workers, option.file_or_dir)
            setup = builder.setup(launch, workers, "gw0", None, "no")
            self.binary.post(HeadStart(launch=launch, data=setup.pack()))

    def _restore_gc(self) -> None:
        if gc.get_threshold()[0] == STARTING_GC_THRESHOLD:
            gc.set_threshold(*self._usual_gc_threshold)

    def prepare(self) -> None:
        option = self.config.option
        if self._builder is not None:
            self._frozen.freeze()
            self._restore_gc()
        dist = getattr(option, "dist", "no")
        if dist == "each" or getattr(option, "tx", None):
            raise pytest.UsageError(
                "--accel starts its own workers; leave out --tx and --dist each"
            )
        processes = getattr(option, "numprocesses", None)
        if isinstance(processes, int) and processes < 0:
            raise pytest.UsageError(f"-n {processes}: write a number of workers from 1, or auto")
        self._workers = WorkerCount(self.config, option, self.welcome)
        xdist.switch_off(option)
        adapt_all(Process(self.config, "lister" if self._only_lists else "controller", self._warn))
        if hidden_by_testpaths(self.config, self.welcome.suite):
            self._warn("the settings' commands were not run: add the settings' file to testpaths")
        sharding = None
        if (shard := shard_request(self.config)) is not None:
            sharding = Sharding(self.binary, shard, dist)
            self.config.pluginmanager.register(sharding, "accelrun-shard")
        if self._builder is not None:
            run_options = RunOptions(builder=self._builder, workers=self._workers, dist=dist)
            self.config.pluginmanager.register(Run(self, run_options, sharding))

    def _warn(self, text: str) -> None:
        self.summary.append(("warning", f"warning: {text}"))

    def describe_workers(self) -> str:
        return self._workers.describe()
