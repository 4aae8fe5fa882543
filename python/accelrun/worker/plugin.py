"""The worker's plugin: configures pytest, and takes the place of its test loop."""

from __future__ import annotations

import gc
import os
import shlex
from collections.abc import Generator, Sequence
from os import getpid
from pathlib import Path
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.options import ROLE_PLUGIN
from accelrun.plugins.active import adapt_all
from accelrun.plugins.process import Process, Role
from accelrun.protocol import (
    Abort,
    DevicesSeen,
    Input,
    Loaded,
    MaskRewritten,
    Missed,
    Ready,
    Warn,
)
from accelrun.shared import checkout, xdist
from accelrun.shared.channel import Channel
from accelrun.shared.collection import CollectionHooks
from accelrun.shared.frameworks import DeviceViews
from accelrun.shared.junit import JunitRecorder
from accelrun.shared.reports import error_lines, skip_reason
from accelrun.worker import forking
from accelrun.worker.cases import Cases
from accelrun.worker.collector import Collector
from accelrun.worker.identity import Identity
from accelrun.worker.imported_files import ImportedFiles
from accelrun.worker.inert import LeavesOut
from accelrun.worker.last_output import LastOutput
from accelrun.worker.recorder import Recorder
from accelrun.worker.runner import Runner
from accelrun.worker.session_end import SessionEnd
from accelrun.worker.snapshot import quick_exit


class Worker:
    _config: pytest.Config
    _recorder: Recorder

    def __init__(
        self, binary: Channel, identity: Identity, usual_gc_threshold: tuple[int, int, int]
    ) -> None:
        self.workeroutput: dict[str, Any] = {}
        self._is_disposable = False
        self._binary = binary
        self._own = identity
        self._gc_thresholds = gc.get_threshold(), usual_gc_threshold
        self._cases = Cases()
        self._collector: Collector | None = None
        if identity.begin.collector:
            self._collector = Collector(binary, identity.spool, self._cases)
        self._process: Process | None = None
        self._views = DeviceViews()
        self._imported: ImportedFiles | None = None
        self._deselected: list[pytest.Item] = []
        self._was_ready = False
        self._end = SessionEnd()
        self._forking: forking.Forking | None = None
        if identity.begin.template is not None:
            self._forking = forking.begin(identity.begin.template, binary, identity, self._forked)

    def register(self, plugins: pytest.PytestPluginManager) -> None:
        """Registers the plugins. The worker's name shows the entry point that it has a role."""
        begin = self._own.begin
        plugins.register(self, ROLE_PLUGIN)
        hooks = CollectionHooks(begin.suite, self._binary, begin.collector, begin.lease.variant)
        helpers = self._collector, self._forking, LeavesOut(self._own), hooks, self._cases
        for plugin in filter(None, (*helpers, self._end)):
            plugins.register(plugin)

    def _forked(self) -> None:
        if self._collector is not None:
            self._collector.unregister()
        if self._process is not None:
            self._process.role = "worker"
        self._collector = None

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        self._config, own = early_config, self._own
        own.frozen.is_stderr_shown = early_config.known_args_namespace.capture == "no"
        own.frozen.freeze()
        vars(early_config).update(workerinput=own.workerinput, workeroutput=self.workeroutput)
        option = early_config.known_args_namespace
        # pytest-cov would otherwise erase what the other workers have saved.
        option.cov_append = True
        option.pythonwarnings = [*(option.pythonwarnings or ()), *own.setup.warning_filters]
        checkout.prefer(own.begin.suite)
        if self._collector is not None:
            self._collector.begin()
        return (yield)

    def prepare(self) -> None:
        config, option = self._config, self._config.option
        if self._own.begin.is_head_start:
            self._binary.send(Loaded())
            self._own.take_input(self._binary.expect(Input).data)
        xdist.switch_off(option)
        # The worker is the fresh process that pytest-forked would make.
        if config.pluginmanager.has_plugin("pytest_forked"):
            config.pluginmanager.unregister(name="pytest_forked")
        compat.append_to_log_file(config)
        option.basetemp = self._own.temp_folder()
        option.maxfail, option.cacheclear = 0, False
        role: Role = "worker" if self._collector is None else "collector"
        is_rank = self._own.begin.lease.rank is not None
        self._process = Process(
            config, role, lambda text: self._binary.send(Warn(text=text)), is_rank
        )
        adapt_all(self._process)
        if self._collector is None:
            # An id may not exist on fewer devices, and pytest would refuse the whole line for it.
            files = (argument.partition("::")[0] for argument in config.args)
            config.args = list(dict.fromkeys(files))

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # Results are the controller's to print.
        compat.mute_terminal(config)
        self._recorder = Recorder(config, self._own.spool)
        config.pluginmanager.register(self._recorder)
        if getattr(config.option, "xmlpath", None):
            config.pluginmanager.register(JunitRecorder(config, Path(self._own.begin.spool).parent))
        if self._own.captured is not None:
            from accelrun.worker.captured import CapturedOutput

            config.pluginmanager.register(CapturedOutput(config, self._own.captured))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._check_mask("a conftest or plugin")
        try:
            result = yield
            checkout.verify(self._own.begin.suite)
        except pytest.UsageError as error:
            self._binary.send(Abort(kind="usage", text="\n".join(map(str, error.args)), code=None))
            raise
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        report = yield
        is_module = compat.is_file(collector)
        self._check_mask(collector.nodeid if is_module else f"a conftest in {collector.path}")
        return report

    def _check_mask(self, by: str) -> None:
        if (text := self._own.mask.changed(by)) is not None:
            self._binary.send(MaskRewritten(text=text))

    def _report_changes(self, by: str) -> None:
        self._check_mask(by)
        if self._imported is not None:
            self._imported.report()
        for message in self._views.new():
            if isinstance(message, DevicesSeen) and not self._own.follows_lease(message):
                continue
            self._binary.send(message)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def pytest_enter_pdb(self) -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        command = f"pytest --accel --pdb {shlex.quote(test) if test else 'PATH'}"
        pytest.fail(f"a worker has no terminal for a breakpoint; to stop there, run: {command}")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if getpid() != self._own.pid:
            os._exit(pytest.ExitCode.INTERRUPTED)  # A test's forked child does not speak for it.
        error = excinfo.value
        if isinstance(error, pytest.exit.Exception):
            self._binary.send(Abort(kind="exit", text=error.msg, code=error.returncode))
        else:
            self._binary.send(Abort(kind="interrupt", text=str(error), code=None))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # A fork goes on from here at the latest.
        missed = None if self._forking is None else self._forking.template.finish()
        own = self._own
        own.caps.leave_to_tests()
        self._config.pluginmanager.register(LastOutput(self._config, own.begin.last_output))
        if own.begin.reports_imports:
            self._imported = ImportedFiles(self._binary, self._config.rootpath, session.items)
            self._imported.report()
        if self._collector is not None:
            self._collector.send_suite(session, self._deselected, self._recorder, own)
        else:
            self._recorder.forget()
        # A test that is deselected here may need more devices. If there are no more, a plugin
        # that picks at random has only picked otherwise than in the collector.
        items = [*session.items, *(self._deselected if own.begin.is_widest else ())]
        runner = Runner(
            session,
            items,
            self._cases,
            self._binary,
            self._recorder,
            own.begin,
            self._report_changes,
            own.pid,
        )
        # `--stepwise` would stop at a failure that is not final. The controller's copy sees only
        # verdicts.
        compat.disable_stepwise(self._config)
        self._report_changes("a conftest or plugin")
        starting, usual = self._gc_thresholds
        if gc.get_threshold() == starting:
            gc.set_threshold(*usual)
        self._binary.send(self._ready(session, missed))
        self._was_ready = True
        self._is_disposable = runner.run_until_retired().is_disposable
        self._end.end_loop(session)
        return True

    def _ready(self, session: pytest.Session, missed: Missed | None) -> Ready:
        """A rank lists what it has collected, so that the binary can compare the ranks."""
        is_rank = self._own.begin.lease.rank is not None
        failed = self._recorder.uncollected if is_rank else []
        return Ready(
            pid=self._own.pid,
            missed=missed,
            tests=[item.nodeid for item in session.items] if is_rank else [],
            uncollected=[
                (r.nodeid, error_lines(r) if r.failed else skip_reason(r)) for r in failed
            ],
        )

    def judge_exit(self, status: int) -> tuple[int, str | None]:
        """The process's own status, given pytest's, and the error at the session's end."""
        if not self._was_ready or status == pytest.ExitCode.INTERNAL_ERROR:
            return status, None
        return 0, self._end.error(status)

    def exit_if_disposable(self, code: int) -> None:
        if self._forking is not None and self._is_disposable:
            quick_exit.if_safe(code, self._forking.template.own_code, self._own.frozen)
