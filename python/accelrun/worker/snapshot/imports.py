"""Times imports, for a snapshot after each slow one, and for an account of those that it lacks."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from time import monotonic

from accelrun import _internals
from accelrun.protocol import Missed
from accelrun.shared import callers
from accelrun.worker.snapshot.watcher import Obstacle

_SLOW_SECONDS = 0.1


class ImportWatch:
    def __init__(
        self, before_import: Callable[[str], None], after_import: Callable[[str, bool], None]
    ) -> None:
        """Both callbacks get each module's name, and `after_import` also whether it was slow.

        Only `before_import` is called for other threads' imports.
        """
        self._before_import, self._after_import = before_import, after_import
        self._thread = get_ident()
        #: When each import that is going on began, and whether its time counts.
        self._running: list[tuple[float, bool]] = []
        #: The name, beginning and end of each import that no other one encloses.
        self._outermost: list[tuple[str, float, float]] = []
        self.end = _internals.watch_imports(self._began, self._ended)

    def _began(self, name: str) -> None:
        self._before_import(name)
        if get_ident() == self._thread:
            is_enclosed = any(counts for _, counts in self._running)
            # Test modules and conftests are not imports that a user could move.
            counts = not is_enclosed and callers.package() not in ("_pytest", "pluggy", "accelrun")
            self._running.append((monotonic(), counts))

    def _ended(self, name: str) -> None:
        if get_ident() == self._thread and self._running:
            (began, counts), now = self._running.pop(), monotonic()
            if counts:
                self._outermost.append((name, began, now))
            self._after_import(name, now - began >= _SLOW_SECONDS and (counts or "." not in name))

    def missed(self, obstacle: Obstacle, snapshot_at: float) -> Missed | None:
        spans = self._outermost
        later = [(end - max(began, snapshot_at), n) for n, began, end in spans if end > snapshot_at]
        if not later:
            return None
        seconds = sum(seconds for seconds, _ in later)
        return Missed(
            obstacle=obstacle.kind,
            event=obstacle.event,
            module=max(later)[1],
            seconds=seconds,
            kept_seconds=sum(end - began for _, began, end in spans) - seconds,
        )
