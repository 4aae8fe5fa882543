"""Ends a run early, for a signal or for a cause that a worker or pytest has given."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

import pytest

from accelrun.protocol import Abort, Interrupt, Kill, Stop
from accelrun.shared.binary import Binary


class Ending:
    """Notes the first cause to end the run, and raises it once every worker has ended."""

    def __init__(self, session: pytest.Session, binary: Binary) -> None:
        self._session = session
        self._binary = binary
        self._cause: BaseException | None = None
        self._signals = 0
        self._stop_sent = False

    def note(self, cause: BaseException) -> None:
        if self._cause is None:
            self._cause = cause

    def note_interruption(self, text: str) -> None:
        self.note(self._session.Interrupted(text) if text else KeyboardInterrupt())

    def note_collection_errors(self) -> None:
        session, errors = self._session, self._session.testsfailed
        if not errors or session.config.option.continue_on_collection_errors:
            return
        if session.shouldfail:
            self.note(session.Failed(session.shouldfail))
        else:
            self.note_interruption(f"{errors} error{'s' * (errors != 1)} during collection")

    def note_abort(self, abort: Abort) -> None:
        match abort.kind:
            case "should_fail":
                self._session.shouldfail = abort.text
            case "should_stop":
                self._session.shouldstop = abort.text
            case "exit":
                self.note(pytest.exit.Exception(abort.text, abort.code))
            case "usage":
                self.note(pytest.UsageError(abort.text))
            case "interrupt":
                self.note_interruption(abort.text)

    def stop_if_pytest_would(self) -> None:
        if (self._session.shouldfail or self._session.shouldstop) and not self._stop_sent:
            self._stop_sent = True
            self._binary.post(Stop())

    def raise_cause(self) -> None:
        session = self._session
        if self._cause is not None:
            raise self._cause
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        previous = signal.signal(number, self._on_signal)
                        handlers.callback(signal.signal, number, previous)
            yield

    def _on_signal(self, number: int, _frame: object) -> None:
        """The first signal lets workers tear their fixtures down. The second does not wait."""
        self._signals += 1
        self.note_interruption("" if number == signal.SIGINT else signal.Signals(number).name)
        self._binary.post(Interrupt() if self._signals == 1 else Kill())
