"""Watches for calls whose result is, or may be, another in each worker."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from accelrun import _pytest_compat as compat
from accelrun.worker.snapshot import callers
from accelrun.worker.snapshot.spies import Spy
from accelrun.worker.snapshot.watcher import Obstacle, Watcher

#: Libraries ask these about the host as they are imported. Any other program may read the mask.
_HARMLESS_PROGRAMS = {
    *("cc", "file", "gcc", "getconf", "git", "hg"),
    *("ld", "ldconfig", "lscpu", "objdump", "uname", "which"),
}
#: It is not known that their native code leaves the mask alone until a runtime starts.
_UNKNOWN_RUNTIMES = frozenset(["habana_frameworks", "mpi4py", "torch_neuronx", "torch_xla"])


class CallWatch:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._temporary: list[tuple[str, str]] = []
        self._spies: list[Spy] = []
        self._handlers: dict[str, Callable[..., None]] = {}

    def begin(self) -> None:
        handlers = self._handlers
        handlers.update(
            {
                "import": self._import,
                "subprocess.Popen": self._run,
                "os.posix_spawn": self._run,
                "os.system": lambda *_: self._run("sh"),
                "os.fork": self._fork,
                "os.forkpty": self._fork,
                "socket.__new__": self._socket,
                "tempfile.mkdtemp": self._make_temporary,
                "tempfile.mkstemp": self._make_temporary,
                "_thread.start_new_thread": lambda *_: self._watcher.checkpoint(),
                "_thread.start_joinable_thread": lambda *_: self._watcher.checkpoint(),
            }
        )

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(audit)
        self._spies = [
            Spy(os, "getpid", self._ask_pid),
            *(Spy(module, name, self._draw) for module, name in compat.entropy_sources()),
        ]

    def end(self) -> None:
        """An audit hook cannot be removed, so it is left with nothing to do."""
        self._handlers.clear()
        for spy in self._spies:
            spy.remove()

    def _import(self, name: str, *_: object) -> None:
        if name in _UNKNOWN_RUNTIMES:
            self._watcher.stop_before("import", f"imported {name}")

    def _run(self, program: Any, *_: object) -> None:
        name = os.path.basename(os.fsdecode(program))
        if name not in _HARMLESS_PROGRAMS:
            self._watcher.stop_before("process", f"ran {name}")

    def _fork(self) -> None:
        self._watcher.stop_before("process", "forked a process")

    def _socket(self, *_: object) -> None:
        # The usual way to find a free port closes its socket again.
        if callers.is_for_suite():
            self._watcher.stop_before("resource", "made a socket")

    def _ask_pid(self) -> None:
        if callers.is_suite():
            self._watcher.stop_before("read", "read its process id")

    def _draw(self, *_: object) -> None:
        if callers.is_for_suite():
            self._watcher.stop_before("read", "asked for random bytes")

    def _make_temporary(self, path: str) -> None:
        if callers.is_for_suite():
            self._watcher.stop_before("resource", "made a temporary file or folder")
        else:
            self._watcher.checkpoint()
            self._temporary.append((path, callers.place()))

    def temporary_path(self) -> Obstacle | None:
        """Forks would share it, and the first to end would remove it."""
        for path, place in self._temporary:
            if os.path.lexists(path):
                return Obstacle(kind="resource", event=f"{place} made {os.fsdecode(path)}")
        return None
