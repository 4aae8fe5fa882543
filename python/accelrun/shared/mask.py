"""Notices when a suite's own code changes the device mask that it was given."""

from __future__ import annotations

import os
from collections.abc import Iterable

from accelrun.protocol import EnvChange


class Mask:
    def __init__(self, variables: Iterable[str]) -> None:
        self._given = {name: os.environ.get(name) for name in variables}

    def give(self, change: EnvChange) -> None:
        """Expects a fork's own mask from now on, and no longer its template's."""
        for name in self._given.keys() & {*change.set, *change.unset}:
            self._given[name] = change.set.get(name)

    def changed(self, by: str) -> str | None:
        """Returns a warning if the mask has changed, but only the first time."""
        for name, given in self._given.items():
            if (now := os.environ.get(name)) != given:
                self._given = {}
                return (
                    f"{by} rewrote the mask {name} from {given!r} to {now!r}; that worker may use "
                    "devices that others hold, so remove the code that sets it"
                )
        return None
