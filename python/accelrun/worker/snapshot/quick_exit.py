"""Ends an isolated test's process without unloading the libraries that it inherited.

Unloading PyTorch takes twice as long as all the rest of such a process's life. The template does
unload it, so a crash that the imports alone lead to still fails the run.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

from accelrun import _pytest_compat as compat
from accelrun.worker.snapshot import callers, hazards


def if_safe(code: int) -> None:
    """Returns where the end may go wrong: after a runtime, a thread or the suite's native code."""
    suite = callers.suite_modules()
    if hazards.is_active() or any(path.endswith(".so") for path, _ in suite):
        return
    compat.run_exit_handlers()
    # Last things first, so that a finalizer still finds what its module has imported.
    for _, names in reversed(suite):
        while names:
            names.popitem()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)
