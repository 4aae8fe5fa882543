"""Hides what a process has imported from the garbage collector, for as long as nobody can tell.

After `import torch`, pytest's last collections and the interpreter's take over a second in each
process, and make a fork copy all its pages. Hidden objects are missed only by code that calls the
`gc` module, and by finalizers, so either of those ends the hiding.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import itertools
import subprocess
import sys
import weakref
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from accelrun.shared import callers
from accelrun.shared.spies import Spy

_WOULD_TELL = ("collect", "freeze", "get_freeze_count", "get_objects", "get_referrers", "unfreeze")
_BUFFERS = frozenset([io.BufferedWriter, io.BufferedRandom])


def _have_finalizers(kinds: Iterable[type]) -> bool:
    """That of `Popen` does nothing but warn, and the controller has one for the binary."""
    bases = (base for kind in kinds for base in kind.__mro__ if base is not subprocess.Popen)
    finalizers = (vars(base).get("__del__") for base in bases)
    return any(type(it) is FunctionType for it in finalizers)


class _Census:
    """What would show if some objects were never freed.

    Each object is looked at once. A second look, in a fork, would copy all its shared pages.
    """

    def __init__(self) -> None:
        #: Of the objects that were added last. None of the earlier ones that are hidden has any.
        self.has_finalizers = False
        #: nanobind, which Triton uses, prints a warning for each of its objects that is left.
        self.has_nanobind = False
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()

    def add(self, objects: list[object]) -> None:
        kinds = set(types := list(map(type, objects)))
        self.has_finalizers = _have_finalizers(kinds)
        self.has_nanobind |= any(vars(kind).get("__module__") == "nanobind" for kind in kinds)
        self._buffers.update(itertools.compress(objects, map(_BUFFERS.__contains__, types)))

    def has_open_file(self) -> bool:
        """Only its finalizer would write its buffer out."""
        streams = [getattr(it, "buffer", None) for it in (sys.__stdout__, sys.__stderr__)]
        return any(it not in streams and it.raw and not it.closed for it in self._buffers)


class FrozenImports:
    def __init__(self) -> None:
        #: Whether the user sees what the process writes as it exits.
        self.is_stderr_shown = True
        self._freeze, self._unfreeze, self._objects = gc.freeze, gc.unfreeze, gc.get_objects
        self._is_frozen = False
        self._census = _Census()
        self._spies = [Spy(gc, name, self._look) for name in _WOULD_TELL]
        # Handlers run last to first, so this one follows the suite's.
        atexit.register(self.end)

    def freeze(self) -> None:
        if self._spies:
            self._census.add(self._objects())
        if self._spies and not self._census.has_finalizers:
            self._is_frozen = True
            self._freeze()

    def end(self) -> None:
        """Lets the interpreter free everything as it exits, if that would show."""
        # A run that is cut short may interrupt a worker which is exiting already.
        with contextlib.suppress(KeyboardInterrupt):
            self._census.add(self._objects())
            would_show = self._would_show()
            self._thaw()
            if not would_show:
                self._freeze()

    def _would_show(self) -> bool:
        return (
            (self._census.has_nanobind and self.is_stderr_shown)
            or self._census.has_finalizers
            or self._census.has_open_file()
            or callers.has_extension(callers.suite_modules())
        )

    def _look(self, *_: object, **_keywords: object) -> None:
        if callers.package() != "_pytest":
            self._thaw()

    def _thaw(self) -> None:
        while self._spies:
            self._spies.pop().remove()
        if self._is_frozen:
            self._is_frozen = False
            self._unfreeze()
