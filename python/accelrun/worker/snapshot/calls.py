"""Watches for calls whose result differs, or may differ, between workers."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
from typing import Any

from accelrun import _internals
from accelrun.shared import callers
from accelrun.shared.spies import Spy
from accelrun.worker import audit
from accelrun.worker.snapshot.own_code import OwnCode
from accelrun.worker.snapshot.watcher import Obstacle, Watcher

#: Programs that libraries run as they are imported, to learn about the host. Any other program may
#: read the mask.
_HARMLESS_PROGRAMS = {
    *("cc", "file", "gcc", "getconf", "git", "hg"),
    *("ld", "ldconfig", "lscpu", "objdump", "uname", "which"),
}
#: Runtimes whose native code may read the mask as it loads, for all that is known.
_UNKNOWN_RUNTIMES = frozenset(["habana_frameworks", "mpi4py", "torch_neuronx", "torch_xla"])
_PROCESS_IDS = [(os, "getpid"), (os, "getppid"), (os, "getpgrp"), (threading, "get_native_id")]
_MADE_TEMPORARY = "made a temporary file or folder, or a name for one"
_OWN_FOLDERS = ("/proc/self", "/proc/thread-self")


def _exists(package: str) -> bool:
    """Whether a package is installed. Libraries try to import runtimes that may not be."""
    return sys.modules.get(package) is not None or importlib.util.find_spec(package) is not None


class CallWatch:
    def __init__(self, watcher: Watcher, own_code: OwnCode) -> None:
        self._watcher = watcher
        self._own_code = own_code
        self._temporary: list[tuple[str, str]] = []
        self._spies = [
            *(Spy(module, name, self._ask_pid) for module, name in _PROCESS_IDS),
            *(Spy(module, name, self._draw) for module, name in _internals.entropy_sources()),
        ]
        self._stop_listening = audit.listen(
            {
                "import": self._import,
                "ctypes.dlopen": self._load,
                "open": self._open,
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

    def end(self) -> None:
        self._stop_listening()
        for spy in self._spies:
            spy.remove()

    def importing(self, name: str) -> None:
        """Call before each import, since `importlib.import_module` raises no audit event."""
        package = name.partition(".")[0]
        if package in _UNKNOWN_RUNTIMES and _exists(package):
            self._watcher.stop_before("import", f"imported {package}")

    def _import(self, _name: str, extension: str | None, *_: object) -> None:
        """Handles the audit event, which names a file only as an extension module is loaded."""
        if extension is not None and self._own_code.has_module(extension):
            self._watcher.stop_before("native", f"loaded {os.path.basename(extension)}")

    def _load(self, library: Any) -> None:
        if callers.is_for_suite():
            name = os.path.basename(os.fsdecode(library or "the C library"))
            self._watcher.stop_before("native", f"loaded {name}")

    def _open(self, path: object, *_: object) -> None:
        if str(path).startswith(_OWN_FOLDERS) and callers.is_for_suite():
            self._watcher.stop_before("read", f"read {path}")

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
        if not callers.is_for_suite():
            return
        if callers.module() == "tempfile":
            self._watcher.stop_before("resource", _MADE_TEMPORARY)
        # Each record of a log has the process id, which only labels it.
        elif callers.module() != "logging":
            self._watcher.stop_before("read", "read its process id")

    def _draw(self, *_: object) -> None:
        if callers.is_for_suite():
            self._watcher.stop_before("read", "asked for random bytes")

    def _make_temporary(self, path: str) -> None:
        if callers.is_for_suite():
            self._watcher.stop_before("resource", _MADE_TEMPORARY)
        else:
            self._watcher.checkpoint()
            self._temporary.append((path, callers.location()))

    def obstacle(self) -> Obstacle | None:
        # Forks would share a temporary path, and the first to end would remove it.
        for path, location in self._temporary:
            if os.path.lexists(path):
                return Obstacle(
                    kind="resource", event=f"{location} made {os.fsdecode(path)}", has_location=True
                )
        if (library := self._own_code.loaded()) is not None:
            return Obstacle(kind="native", event=f"{callers.short(library)} had been loaded")
        return None
