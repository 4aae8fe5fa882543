"""Hides what a process has imported from the garbage collector, for as long as nobody can tell.

After `import torch`, pytest's last collections and the interpreter's take over a second in each
process, and make a fork copy all its pages. Hidden objects are missed only by code that calls the
`gc` module, and by finalizers. Such a call, or a finalizer of the suite's, ends the hiding.
Libraries' finalizers are called at the exit.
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
from types import FunctionType
from typing import Any

from accelrun import _internals
from accelrun.shared import callers
from accelrun.shared.spies import Spy

_REVEALING = ("collect", "freeze", "get_freeze_count", "get_objects", "get_referrers", "unfreeze")
_BUFFERS = frozenset([io.BufferedWriter, io.BufferedRandom])


def _finalizers(kind: type) -> list[FunctionType]:
    """A class's `__del__` methods. `Popen`'s is left out, since it does nothing but warn."""
    found = (vars(base).get("__del__") for base in kind.__mro__ if base is not subprocess.Popen)
    return [it for it in found if type(it) is FunctionType]


class _FinalizerScan:
    """Finds the objects for which it would show if they were never freed.

    Each object is looked at once. A second look, in a fork, would copy all its shared pages.
    """

    def __init__(self) -> None:
        #: nanobind, which Triton uses, prints a warning for each of its objects that is left.
        self.has_nanobind = False
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()

    def add(self, objects: list[object]) -> list[object] | None:
        """Returns the objects with a library's finalizer, or `None` if any has the suite's own."""
        kinds = set(types := list(map(type, objects)))
        self.has_nanobind |= any(vars(kind).get("__module__") == "nanobind" for kind in kinds)
        finalizers = {kind: found for kind in kinds if (found := _finalizers(kind))}
        files = (it.__code__.co_filename for found in finalizers.values() for it in found)
        wanted = _BUFFERS.union(finalizers)
        notable = list(itertools.compress(objects, map(wanted.__contains__, types)))
        self._buffers.update(it for it in notable if type(it) in _BUFFERS)
        if any(map(callers.is_suites, files)):
            return None
        return [it for it in notable if type(it) in finalizers]

    def has_open_file(self) -> bool:
        """Whether a file is open whose buffer only its finalizer would write out."""
        streams = [getattr(it, "buffer", None) for it in (sys.__stdout__, sys.__stderr__)]
        return any(it not in streams and it.raw and not it.closed for it in self._buffers)


class FrozenImports:
    def __init__(self) -> None:
        #: Whether the user sees what the process writes as it exits.
        self.is_stderr_shown = True
        self._freeze, self._unfreeze, self._objects = gc.freeze, gc.unfreeze, gc.get_objects
        self._is_frozen = False
        self._scan = _FinalizerScan()
        #: The hidden objects that have a library's finalizer.
        self._finalizable: list[weakref.ref[object]] = []
        self._spies = [Spy(gc, name, self._look) for name in _REVEALING]
        # Handlers run last to first, so this one follows the suite's.
        atexit.register(self.end)

    def freeze(self) -> None:
        if self._spies and (finalizable := self._scan.add(self._objects())) is not None:
            # An object that takes no weak reference could not be found again.
            with contextlib.suppress(TypeError):
                self._finalizable += list(map(weakref.ref, finalizable))
                self._is_frozen = True
                self._freeze()

    def end(self) -> None:
        """Lets the interpreter free everything as it exits, if more than finalizers would show."""
        # A run that is cut short may interrupt a worker which is exiting already.
        with contextlib.suppress(KeyboardInterrupt):
            finalizable = self._scan.add(self._objects())
            self._thaw()
            if finalizable is not None and not self._would_show():
                _internals.finalize([*finalizable, *(ref() for ref in self._finalizable)])
                self._freeze()

    def _would_show(self) -> bool:
        return (
            (self._scan.has_nanobind and self.is_stderr_shown)
            or self._scan.has_open_file()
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
