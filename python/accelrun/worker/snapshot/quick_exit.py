"""Ends an isolated test's process without unloading the libraries that it inherited.

Unloading PyTorch takes twice as long as all the rest of such a process's life. The template does
unload it, so a crash that the imports alone lead to still fails the run.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys

from accelrun import _internals
from accelrun.shared import callers
from accelrun.shared.frozen import FrozenImports
from accelrun.worker.snapshot import hazards
from accelrun.worker.snapshot.own_code import OwnCode


def if_safe(code: int, own_code: OwnCode, frozen: FrozenImports) -> None:
    """Exits at once, unless a runtime, a thread or the suite's native code could crash at exit."""
    suite = callers.suite_modules()
    if hazards.is_active() or own_code.loaded() or callers.has_extension(suite):
        return
    atexit.unregister(frozen.end)
    _internals.run_exit_handlers()
    # Last things first, so that a finalizer still finds what its module has imported.
    for names in reversed(suite):
        while names:
            names.popitem()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)
