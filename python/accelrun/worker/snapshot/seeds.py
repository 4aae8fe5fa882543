"""Gives each fork random numbers of its own, unless the suite has chosen a seed."""

from __future__ import annotations

import random
import sys
from typing import Any

from accelrun.worker.snapshot.spies import Spy
from accelrun.worker.snapshot.watcher import Obstacle


class Seeds:
    def __init__(self) -> None:
        self._state = random.getstate()
        self._is_seeded = False
        self._torch_seed: int | None = None
        self._spy = Spy(random, "seed", self._seed)

    def end(self) -> None:
        self._spy.remove()

    def _seed(self, a: object = None, version: int = 2) -> None:
        self._is_seeded = a is not None

    def imported(self, name: str) -> None:
        if name == "torch" and hasattr(torch := sys.modules.get(name), "initial_seed"):
            self._torch_seed = torch.initial_seed()  # type: ignore[union-attr]

    def check(self) -> Obstacle | None:
        """Call before each fork. A number that was drawn may be a port, or part of a name."""
        if not self._is_seeded and random.getstate() != self._state:
            return Obstacle(kind="read", event="a random number had been drawn")
        self._state = random.getstate()
        return None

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
