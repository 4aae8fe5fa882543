"""Keeps the variables that cap a worker's device memory as its lease has them.

The binary has merged into them what the suite set in the collector, so the same lines of the suite
change nothing here.
"""

from __future__ import annotations

import os
from typing import Any

from accelrun.protocol import Caps, EnvChange
from accelrun.worker import audit


class HeldCaps:
    def __init__(self) -> None:
        self._plain: Any = type(os.environ)
        self._environs: list[Any] = [os.environ, os.environb]
        self._caps: Caps | None = None

    def hold(self, caps: Caps | None) -> None:
        """Applies the caps, and keeps the suite from changing them while it loads."""
        self._caps = caps
        if caps is None:
            return
        caps.env.apply(os.environ)
        plain = self._plain

        def write(environ: Any, key: Any, value: Any) -> None:
            if (name := os.fsdecode(key)) in caps.env.set:
                plain.__setitem__(os.environ, name, caps.env.set[name])
            elif name not in caps.env.unset:
                plain.__setitem__(environ, key, value)

        self._set_class(type(plain.__name__, (plain,), {"__setitem__": write}))

    def replace_template_caps(self, change: EnvChange) -> None:
        """In a fork: applies the part of `change` that the template's caps have blocked."""
        if self._caps is not None:
            self._set_class(self._plain)
            held = {*self._caps.env.set, *self._caps.env.unset}
            os.environ.update({name: change.set[name] for name in held & change.set.keys()})

    def leave_to_tests(self) -> None:
        """From now on a value that the suite sets replaces the cap."""
        if self._caps is not None:
            self._set_class(self._plain)
            audit.listen({"os.putenv": self._unset_others})

    def _set_class(self, kind: type) -> None:
        for environ in self._environs:
            environ.__class__ = kind

    def _unset_others(self, key: bytes, _value: bytes) -> None:
        exclusive = set(self._caps.exclusive if self._caps else ())
        if (name := os.fsdecode(key)) in exclusive:
            for other in exclusive - {name}:
                os.environ.pop(other, None)
