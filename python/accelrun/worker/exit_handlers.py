"""Holds an exit handler of the suite's back, if it would take something from other workers' tests.

In plain pytest such a handler runs after the last test. A worker may end long before that.
"""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Callable
from os import getpid
from pathlib import Path
from typing import Any

from accelrun.protocol import CleanUp, WaitsToCleanUp
from accelrun.shared import callers
from accelrun.shared.channel import Channel, ChannelClosed
from accelrun.worker import audit

_REMOVALS = ("os.remove", "os.rmdir", "shutil.rmtree")
_PROGRAMS = ("subprocess.Popen", "os.posix_spawn", "os.system")


class ExitHandlers:
    def __init__(self, binary: Channel) -> None:
        self._binary = binary
        #: The paths that `tempfile` has made in this process, which no other worker knows.
        self._own_paths: set[str] = set()
        #: Where the running handler was registered, if it is the suite's.
        self._running: str | None = None
        #: The worker's pid, from its session's end until it has waited. A test's fork never waits.
        self._pid: int | None = None
        audit.listen(dict.fromkeys(["tempfile.mkdtemp", "tempfile.mkstemp"], self._make))
        self._register = atexit.register
        atexit.register = self.register

    def register(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Replaces `atexit.register`, and encloses each of the suite's handlers in two markers."""
        if not callers.is_for_suite():
            return self._register(function, *arguments, **keywords)
        self._register(self._set_running, None)
        self._register(function, *arguments, **keywords)
        self._register(self._set_running, callers.location())
        return function

    def begin_exit(self) -> None:
        self._pid = getpid()
        audit.listen(dict.fromkeys(_REMOVALS, self._remove) | dict.fromkeys(_PROGRAMS, self._wait))

    def _set_running(self, location: str | None) -> None:
        self._running = location

    def _make(self, path: str | bytes) -> None:
        self._own_paths.add(os.path.realpath(os.fsdecode(path)))

    def _remove(self, path: Any, folder: int | None = None) -> None:
        given = Path("" if folder in (None, -1) else f"/proc/self/fd/{folder}", os.fsdecode(path))
        whole = given.parent.resolve() / given.name
        if self._own_paths.isdisjoint(map(str, (whole, *whole.parents))):
            self._wait()

    def _wait(self, *_: object) -> None:
        if self._running is not None and self._pid == getpid():
            self._pid = None
            with contextlib.suppress(ChannelClosed):
                self._binary.send(WaitsToCleanUp(location=self._running))
                while not isinstance(self._binary.receive(), CleanUp):
                    pass
