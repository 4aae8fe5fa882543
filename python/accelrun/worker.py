"""A worker: a pytest process that collects once, and runs the tests that the binary names."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Generator, Mapping, Sequence
from os import getpid
from pathlib import Path
from time import perf_counter
from typing import Any

import pytest

from accelrun import checkout, listing, replay, spool, xdist
from accelrun.channel import Channel, Closed, on_the_wire
from accelrun.fixture import LEASE
from accelrun.frameworks import Frameworks
from accelrun.inert import InertModules
from accelrun.mask import Mask
from accelrun.needs import VARIANT, Needs, with_variant
from accelrun.plugin import ROLE
from accelrun.recorder import Recorder, describe

_MANY = 100
_ABSENT = (
    "{nodeid} was collected at the start, but a worker that sees {devices} has no test of that id. "
    "Ids must be the same in every process: give `ids=` to parameters that are random, or whose "
    "id holds a time, a path, a process id or an address."
)


def main(fd: int, gc_threshold: tuple[int, int, int]) -> int:
    os.set_inheritable(fd, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    binary = Channel(fd)
    try:
        worker = Worker(binary, binary.receive()[1], gc_threshold)
        sys.argv = worker.workerinput["mainargv"]
        code = pytest.main(worker.brief["args"], [_Registrar(worker), *worker.brief["plugins"]])
        binary.send("bye", output=spool.pack(worker.workeroutput))
    except (Closed, KeyboardInterrupt):
        return pytest.ExitCode.INTERRUPTED
    return code


class _Registrar:
    """Registers the worker under the name by which the entry point knows to stand back."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.register(self._worker, ROLE)
        pluginmanager.register(self._worker.needs)


class Worker:
    config: pytest.Config
    _recorder: Recorder

    def __init__(
        self, binary: Channel, begin: Mapping[str, Any], gc_threshold: tuple[int, int, int]
    ) -> None:
        self.brief = spool.unpack(begin["data"])
        self.workerinput = self.brief["workerinput"]
        self.workeroutput: dict[str, Any] = {}
        self.needs = Needs(begin["suite"], binary, begin["collector"], begin["lease"]["variant"])
        self._binary = binary
        self._begin = begin
        self._spool = spool.Writer(begin["spool"])
        self._mask = Mask(begin["suite"]["masks"])
        self._frameworks = Frameworks()
        self._pid = getpid()
        self._gc_thresholds = gc.get_threshold(), gc_threshold
        self._inert = InertModules()
        self._unmarked = 0
        self._left_out = set(map(Path, begin["leave_out"]))
        self._deselected: list[pytest.Item] = []
        self._items: dict[str, list[pytest.Item]] = {}
        #: The running test, and the one whose fixtures are kept, once the binary has named it.
        self._current: pytest.Item | None = None
        self._following: pytest.Item | None = None
        self._asked = True

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        self.config = early_config
        gc.freeze()  # All that exists so far is pytest's own, and stays.
        vars(early_config).update(workerinput=self.workerinput, workeroutput=self.workeroutput)
        # pytest-cov would otherwise erase what the other workers have saved.
        early_config.known_args_namespace.cov_append = True
        asked = early_config.known_args_namespace
        asked.pythonwarnings = [*(asked.pythonwarnings or ()), *self.brief["filters"]]
        checkout.prefer(self._begin["suite"])
        if self._begin["collector"]:
            early_config.pluginmanager.register(self._inert)
            self._binary.send("collecting", many_unmarked=False)
        return (yield)

    def prepare(self) -> None:
        option = self.config.option
        xdist.switch_off(option)
        option.basetemp, option.log_file_mode = self.brief["basetemp"], "a"
        option.maxfail, option.cacheclear = 0, False
        if not self._begin["collector"]:
            # An id may not exist on fewer devices, and pytest would refuse the whole line for it.
            files = (argument.partition("::")[0] for argument in self.config.args)
            self.config.args = list(dict.fromkeys(files))

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        plugins = config.pluginmanager
        # Plugins still write through the reporter, but results are the controller's to print.
        if (reporter := plugins.unregister(name="terminalreporter")) is not None:
            for name in dir(reporter):
                if name.startswith("pytest_"):
                    setattr(reporter, name, None)
            plugins.register(reporter, "terminalreporter")
        self._recorder = Recorder(config)
        plugins.register(self._recorder)
        if self._begin["captured"]:
            from accelrun.captured import Captured

            plugins.register(Captured(config, self._begin["captured"]))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            result = yield
            checkout.verify(self._begin["suite"])
        except pytest.UsageError as error:
            self._abort("usage", "\n".join(map(str, error.args)))
            raise
        return result

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return collection_path in self._left_out or None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._begin["collector"] and self._unmarked < _MANY:
            self._unmarked += item.get_closest_marker("accel") is None
            if self._unmarked == _MANY:
                self._binary.send("collecting", many_unmarked=True)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        error = excinfo.value
        if isinstance(error, pytest.exit.Exception):
            self._abort("exit", error.msg, error.returncode)
        else:
            self._abort("interrupt", str(error))

    def _abort(self, kind: str, text: str, code: int | None = None) -> None:
        self._binary.send("abort", kind=kind, text=text, code=code)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self._begin["collector"]:
            found = listing.Found(session, self._deselected, self._inert.paths())
            listing.send(found, self.brief["dist"], self._recorder, self._spool, self._binary)
        else:
            self._recorder.forget()
        # A plugin that picks at random may have picked otherwise here than in the collector.
        for item in [*session.items, *self._deselected]:
            self._items.setdefault(on_the_wire(item.nodeid), []).append(item)
        # It would stop at a failure that is not final. The controller's copy sees only verdicts.
        if self.config.pluginmanager.has_plugin("stepwiseplugin"):
            self.config.pluginmanager.unregister(name="stepwiseplugin")
        self._check_mask("a conftest, plugin or test module")
        starting, usual = self._gc_thresholds
        if gc.get_threshold() == starting:
            gc.set_threshold(*usual)
        self._binary.send("ready", pid=self._pid)
        undo = self.config.pluginmanager.add_hookcall_monitoring(self._before_hook, lambda *_: None)
        while (message := self._binary.receive())[0] == "run":
            self._run(session, **message[1])
        undo()
        self._tear_down_for(None)
        # pytest and the interpreter collect several times more as they end, while devices wait.
        gc.collect()
        gc.freeze()
        return True

    def _find(self, test: Sequence[Any]) -> pytest.Item | None:
        nodeid, repeat = test
        same = self._items.get(nodeid)
        return same[repeat % len(same)] if same else None

    def _run(self, session: pytest.Session, test: Sequence[Any], roles: object) -> None:
        item, began, sound = self._find(test), perf_counter(), self._frameworks.sound
        if item is None:
            self._record_absence(test[0])
        else:
            if item is not self._following:
                self._tear_down_for(item)
            self.config.stash[LEASE] = {**self._begin["lease"], "roles": roles}
            self._call(item)
        if (fault := self._frameworks.check_context()) is not None:
            self._recorder.errors += describe(fault)
        self._check_mask(test[0])
        if session.shouldfail or session.shouldstop:
            kind = "should_fail" if session.shouldfail else "should_stop"
            self._abort(kind, str(session.shouldfail or session.shouldstop))
        self._binary.send(
            "finished",
            **self._recorder.verdict(),
            absent=item is None,
            seconds=perf_counter() - began,
            errors=self._recorder.errors,
            began_sound=sound,
            peak_mib=self._frameworks.peak_mib(),
            reports=self._spool.append(spool.dumps(self._recorder.take())),
        )

    def _call(self, item: pytest.Item) -> None:
        if (variant := item.stash.get(VARIANT, None)) is not None and item is not self._current:
            path, line, name = item.location
            item.location = path, line, with_variant(name, variant)
        self._current, self._asked = item, False
        self.config.hook.pytest_runtest_protocol(item=item, nextitem=self._neighbour(item))
        if getpid() != self._pid:
            os._exit(0)  # The test forked, and its child has come back here.
        # A plugin may have run the test in a child process.
        self._ask_for_next(item)
        if not self._recorder.has_verdict():
            self._record_failure(item.nodeid, item.location, "the test ended with no verdict")

    def _before_hook(self, name: str, _impls: object, arguments: Any) -> None:
        """Gives every teardown hook the true next test, which is chosen only now."""
        item = self._current
        if name != "pytest_runtest_teardown" or item is None or arguments["item"] is not item:
            return
        if getpid() == self._pid and not (item.session.shouldfail or item.session.shouldstop):
            self._ask_for_next(item)
            arguments["nextitem"] = self._following

    def _ask_for_next(self, item: pytest.Item) -> None:
        if not self._asked:
            self._asked = True
            test = self._binary.ask("next")["test"]
            self._following = test and (self._find(test) or self._neighbour(item))

    @staticmethod
    def _neighbour(item: pytest.Item) -> pytest.Item | None:
        """Any other test, so that the session's fixtures stay."""
        return next((other for other in item.session.items[:2] if other is not item), None)

    def _tear_down_for(self, following: pytest.Item | None) -> None:
        """Ends fixtures that were kept for a test which is not coming after all."""
        last, self._following = self._current, following
        if last is not None:
            state = last.session._setupstate
            call = pytest.CallInfo.from_call(lambda: state.teardown_exact(following), "teardown")
            if call.excinfo is not None:
                self._recorder.add("report", pytest.TestReport.from_item_and_call(last, call))
                events = spool.dumps(self._recorder.take())
                self._binary.send("late", reports=self._spool.append(events))

    def _record_absence(self, nodeid: str) -> None:
        location = replay.location_from(nodeid)
        for report in self._recorder.uncollected:
            if nodeid.startswith((f"{report.nodeid}::", f"{report.nodeid}/")):
                cause = report.longrepr if report.skipped else str(report.longrepr)
                self._recorder.extend(replay.made_up(nodeid, location, report.outcome, cause))
                return
        devices = ", ".join(self._begin["lease"]["devices"]) or "no device"
        self._record_failure(nodeid, location, _ABSENT.format(nodeid=nodeid, devices=devices))

    def _record_failure(self, nodeid: str, location: replay.Location, text: str) -> None:
        self._recorder.forget()
        self._recorder.extend(replay.made_up(nodeid, location, "failed", text))

    def _check_mask(self, by: str) -> None:
        if (warning := self._mask.changed(by)) is not None:
            self._binary.send("warn", text=warning)
