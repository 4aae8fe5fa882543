"""Looks at the process for what a fork would lose, or would share with its siblings."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import threading
import time
from pathlib import Path

from accelrun.shared import frameworks
from accelrun.worker.snapshot.watcher import Obstacle

#: Threads that their libraries start again in a child.
_SURVIVING_THREADS = frozenset(["jemalloc_bg_thd"])
_SHARED_MAP = re.compile(rb" .w.s \S+ \S+ \S+ *(.*)")


def before_fork(own_child: int | None, asked_for_cuda: str | None) -> Obstacle | None:
    """Finds what forbids a fork now. `asked_for_cuda` is the line that likely started CUDA."""
    if runtime := frameworks.started_runtime():
        is_known = runtime == frameworks.CUDA and asked_for_cuda is not None
        event = f"{asked_for_cuda} had started CUDA" if is_known else f"{runtime} had started"
        return Obstacle(kind="runtime", event=event, has_location=is_known)
    for thread in threading.enumerate():
        if thread is not threading.main_thread():
            return Obstacle(kind="thread", event=f"the thread {thread.name} was running")
    with contextlib.suppress(FileNotFoundError):
        if set(Path("/proc/thread-self/children").read_text().split()) - {str(own_child)}:
            return Obstacle(kind="process", event="a child process was running")
    if shared := _SHARED_MAP.search(Path("/proc/self/maps").read_bytes()):
        return Obstacle(kind="resource", event=f"{os.fsdecode(shared[1])} was in shared memory")
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        return Obstacle(kind="resource", event="an alarm was set")
    return None


def _other_threads() -> list[str]:
    own, names = Path("/proc/thread-self").resolve().name, []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names += [(task / "comm").read_text(errors="replace").strip()] * (task.name != own)
    return [name for name in names if name not in _SURVIVING_THREADS]


def after_fork() -> Obstacle | None:
    """Finds native threads that a fork lacks. A fork-safe pool has ended its own by now."""
    for _ in range(5):
        if not (names := _other_threads()):
            return None
        time.sleep(0.002)  # A thread is listed for a moment after it has been joined.
    return Obstacle(kind="thread", event=f"a native thread, {names[0]}, was running")


def is_active() -> bool:
    """Whether a runtime has started, or another thread is running."""
    return bool(frameworks.started_runtime() or _other_threads())
