"""Takes the place of pytest's collection and test loop, and dispatches the binary's messages."""

from __future__ import annotations

import pytest

from accelrun import _pytest_compat as compat
from accelrun import protocol
from accelrun._record import Record
from accelrun.controller.ending import Ending
from accelrun.controller.launch import LaunchBuilder
from accelrun.controller.report_log import ReportLog
from accelrun.controller.results import Results
from accelrun.controller.shard import Sharding
from accelrun.controller.start import start_message
from accelrun.controller.worker_count import WorkerCount
from accelrun.controller.workers import Workers
from accelrun.shared import full_disk, junit
from accelrun.shared.binary import BinaryError
from accelrun.shared.channel import ChannelClosed
from accelrun.shared.main_process import MainProcess

_PARTIAL_COVERAGE = (
    "warning: the coverage lacks that of the reused results, so it may be below a limit which "
    "the whole suite would reach; if only that fails this try, the next one starts anew"
)


class RunOptions(Record):
    """What can no longer be read from pytest once the run starts."""

    builder: LaunchBuilder
    workers: WorkerCount
    dist: str


class Run:
    # These attributes need the session, so they are set when collection begins.
    _session: pytest.Session
    _workers: Workers
    _results: Results
    _ending: Ending

    def __init__(self, main: MainProcess, options: RunOptions, sharding: Sharding | None) -> None:
        self._config, self._binary, self._summary = main.config, main.binary, main.summary
        self._options = options
        self._sharding = sharding
        self._log: ReportLog | None = None
        self._done = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config, options = self._config, self._options
        if (reporter := compat.terminal(config)) is not None:
            compat.hide_file_names(reporter)
        builder, folder = options.builder, options.builder.folder
        launch = builder.options(config.option, options.workers, config.args)
        self._session = session
        self._workers = Workers(config, builder, launch, options.workers, options.dist)
        self._results = Results(session, folder, self._sharding)
        self._ending = Ending(session, self._binary)
        with self._ending.catching_signals():
            start = start_message(config, launch, builder.sys_path)
            if start.outputs.report or start.outputs.html or start.outputs.step_summary:
                self._log = ReportLog(self._binary, folder)
                config.pluginmanager.register(self._log)
            self._binary.post(start)
            while not (self._done or self._results.has_collected):
                self._receive()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        self._ending.note_collection_errors()
        with self._ending.catching_signals():
            while not self._done:
                self._receive()
        junit.add_properties(self._config, self._options.builder.folder)
        self._ending.raise_cause()
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._done:
            self._binary.post(protocol.SessionEnded(exit_code=int(session.exitstatus)))

    def _receive(self) -> None:
        try:
            message = self._binary.receive()
        except ChannelClosed:
            self._end_without_binary()
            return
        try:
            self._dispatch(message)
        except OSError as error:
            if not full_disk.is_cause_of(error):
                raise
            self._end_with_error(full_disk.error())
            self._binary.post(protocol.Interrupt())
        self._ending.stop_if_pytest_would()

    def _dispatch(self, message: Record) -> None:
        match message:
            case protocol.Verdict():
                self._results.show_verdict(message)
            case protocol.Failed():
                self._show_failure(message)
            case protocol.Cancelled():
                self._results.note_cancelled(message)
            case protocol.WorkerLateReports():
                self._results.show_late_reports(message)
            case protocol.Shard():
                self._results.set_shard(message)
            case protocol.SuiteCollected():
                self._results.show_collected(message)
                self._workers.announce(self._results.ids)
            case protocol.WorkerStarting():
                self._binary.post(self._workers.starting(message))
            case protocol.WorkerReady():
                self._workers.ready(message, self._results.ids)
            case protocol.WorkerExited():
                self._workers.exited(message)
            case protocol.Notice():
                self._show_notice(message.text)
            case protocol.Abort():
                self._ending.note_abort(message)
            case protocol.Error():
                self._end_with_error(BinaryError.of(message))
            case protocol.Done():
                self._done = True
                self._summary[:0] = message.summary
                self._session.testsfailed += message.failed
                if message.reused and self._config.pluginmanager.has_plugin("_cov"):
                    self._summary.append(("warning", _PARTIAL_COVERAGE))
            case _:
                raise protocol.unexpected(message, "news of the run")

    def _show_failure(self, failure: protocol.Failed) -> None:
        """Names a failed test at once. pytest does so only under `-v`, and with its verdict."""
        if failure.held is not None and self._log is not None:
            self._log.note_held(failure.held.id, self._results.failures_of(failure.held))
        is_named = self._config.getoption("verbose", 0) > 0 or failure.id in self._results.cleared
        if failure.held is not None or not is_named:
            self._show_notice(failure.line)

    def _show_notice(self, text: str) -> None:
        if (reporter := compat.terminal(self._config)) is not None:
            compat.end_line(reporter)
            reporter.write_line(f"accelrun: {text}", yellow=True)
            reporter.flush()

    def _end_with_error(self, error: BinaryError) -> None:
        if error.usage:
            self._ending.note(error.for_pytest())
            return
        # pytest prints the cause of an interruption as a rule of one line.
        if ("error", headline := f"error: {error.message}") not in self._summary:
            self._summary.append(("error", headline))
            self._summary.extend(("plain", line) for line in error.notes)
        self._ending.note_interruption("accelrun cannot go on; see its summary")

    def _end_without_binary(self) -> None:
        """Fails each test that lacks a verdict, since none can come once the binary has gone."""
        cause = self._binary.describe_exit()
        self._done = True
        self._end_with_error(BinaryError(cause))
        self._results.fail_awaited(cause)
