"""Gives each fork random numbers of its own, unless the suite has chosen a seed."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

from accelrun.worker.snapshot import callers
from accelrun.worker.snapshot.spies import Spy
from accelrun.worker.snapshot.watcher import Obstacle


class Seeds:
    def __init__(self) -> None:
        self._state = random.getstate()
        self._is_seeded = self._was_drawn = False
        self._torch_seed: int | None = None
        self._spy = Spy(random, "seed", self._seed)

    def end(self) -> None:
        self._spy.remove()

    def _seed(self, a: object = None, version: int = 2) -> None:
        self._is_seeded = a is not None

    def _blame(self, is_suite: Callable[[], bool]) -> None:
        """A library may draw as it is imported. The suite's number may be a port, or in a name."""
        if (state := random.getstate()) != self._state:
            self._state = state
            self._was_drawn |= not self._is_seeded and is_suite()

    def importing(self, name: str) -> None:
        if "." not in name:
            self._blame(callers.is_for_suite)

    def imported(self, name: str) -> None:
        if "." not in name:
            module: Any = sys.modules.get(name)
            self._blame(lambda: callers.is_suites(str(getattr(module, "__file__", ""))))
            if name == "torch" and hasattr(module, "initial_seed"):
                self._torch_seed = module.initial_seed()

    def check(self) -> Obstacle | None:
        """Call before each fork."""
        self._blame(lambda: True)
        drawn = Obstacle(kind="read", event="a random number had been drawn")
        return drawn if self._was_drawn else None

    def renew(self) -> None:
        # Python has seeded `random` anew in the child, whatever the suite chose.
        if self._is_seeded:
            random.setstate(self._state)
        numpy: Any = sys.modules.get("numpy.random")
        if numpy is not None and not _numpy_is_seeded(numpy):
            numpy.seed()
        torch: Any = sys.modules.get("torch")
        if self._torch_seed is not None and torch.initial_seed() == self._torch_seed:
            torch.default_generator.seed()


def _numpy_is_seeded(module: Any) -> bool:
    """`numpy.random.seed` drops the sequence that the generator was made from. In doubt, it is."""
    generator = getattr(module, "get_bit_generator", object)()
    return getattr(generator, "seed_seq", None) is None
