"""Has a process write every thread's stack on a signal, with no help from the interpreter."""

from __future__ import annotations

import faulthandler
import os
import signal

#: The signal that the binary sends, and only to a process that has a handler for it.
SIGNAL = signal.SIGRTMIN + 9


class Stacks:
    def __init__(self, path: str) -> None:
        self._fd = _open(path)
        faulthandler.register(SIGNAL, self._fd, all_threads=True)

    def switch_to(self, path: str) -> None:
        fd = _open(path)
        os.dup2(fd, self._fd, inheritable=False)
        os.close(fd)

    def close(self) -> None:
        faulthandler.unregister(SIGNAL)
        os.close(self._fd)


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
