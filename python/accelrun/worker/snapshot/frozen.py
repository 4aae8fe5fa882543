"""Keeps what a template has imported from the garbage collector, for as long as nobody can tell.

A collection writes to every object, so a fork would copy all its pages. For the process of an
isolated test, pytest's own collections would take longer than all the rest.
"""

from __future__ import annotations

import gc

from accelrun.worker import callers
from accelrun.worker.spies import Spy

_WOULD_TELL = ("collect", "freeze", "get_freeze_count", "get_objects", "get_referrers", "unfreeze")


class FrozenImports:
    def __init__(self) -> None:
        self._freeze, self._unfreeze = gc.freeze, gc.unfreeze
        self._is_frozen = False
        self._spies = [Spy(gc, name, self._look) for name in _WOULD_TELL]

    def freeze(self) -> None:
        if self._spies:
            self._is_frozen = True
            self._freeze()

    def thaw(self) -> None:
        """For good."""
        while self._spies:
            self._spies.pop().remove()
        if self._is_frozen:
            self._is_frozen = False
            self._unfreeze()

    def _look(self, *_: object, **_keywords: object) -> None:
        if callers.package() != "_pytest":
            self.thaw()
