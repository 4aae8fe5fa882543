"""Gives each fork random numbers of its own, unless the suite has chosen a seed.

A library may draw as it is imported. The suite's number may be a port, or in a name, so no snapshot
may follow that. A draw cannot be seen as it happens: the generators' states are compared wherever
a library's import begins or ends.
"""

from __future__ import annotations

import random
import sys
import weakref
from typing import Any

from accelrun import _internals
from accelrun.shared import callers
from accelrun.worker.snapshot.watcher import Obstacle, Watcher


def _numpy_is_seeded(module: Any) -> bool:
    """Whether NumPy has a chosen seed, which drops the generator's `seed_seq`. True if in doubt."""
    generator = getattr(module, "get_bit_generator", object)()
    return getattr(generator, "seed_seq", None) is None


class Seeds:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._common: random.Random = random.random.__self__  # type: ignore[attr-defined]
        #: Python's generators that have no chosen seed, each with its state at the last look.
        self._unseeded = weakref.WeakKeyDictionary({self._common: self._common.getstate()})
        #: The states of NumPy's and PyTorch's generators, by the module's name, once that is
        #: imported.
        self._others: dict[str, object] = {}
        self._torch_seed: int | None = None
        self._chosen_state: tuple[Any, ...] | None = None
        self._drawn: Obstacle | None = None
        self.end = _internals.watch_seeding(self._seeded)

    def _seeded(self, generator: random.Random, is_chosen: bool) -> None:
        if is_chosen:
            self._unseeded.pop(generator, None)
            return
        self._unseeded[generator] = random.Random.getstate(generator)
        if callers.is_for_suite():
            self._watcher.stop_after("read", "made a random generator with no seed")

    def _state_of(self, name: str) -> object:
        """The state of a module's generator, or None if a seed has been chosen."""
        module: Any = sys.modules.get(name)
        if name == "numpy.random" and not _numpy_is_seeded(module):
            _, key, position, *_ = module.get_state()
            return key.tobytes(), position
        if name == "torch" and self._torch_has_no_seed() and hasattr(module, "get_rng_state"):
            return module.get_rng_state().tolist()
        return None

    def _torch_has_no_seed(self) -> bool:
        torch: Any = sys.modules.get("torch")
        return self._torch_seed is not None and torch.initial_seed() == self._torch_seed

    def _has_drawn(self) -> bool:
        """Whether a generator with no chosen seed was used since the last call."""
        own = {generator: random.Random.getstate(generator) for generator in self._unseeded}
        others = {name: self._state_of(name) for name in self._others}
        has_drawn = own != dict(self._unseeded) or any(
            state not in (None, self._others[name]) for name, state in others.items()
        )
        self._unseeded.update(own)
        self._others = others
        return has_drawn

    def _blame(self, code: str) -> None:
        if self._has_drawn() and self._drawn is None:
            self._drawn = Obstacle(
                kind="read", event=f"{code} drew a random number", has_location=True
            )

    def importing(self) -> None:
        if not callers.is_for_library_import():
            self._blame(f"the code before {callers.location()}")

    def imported(self, name: str) -> None:
        module: Any = sys.modules.get(name)
        if name == "torch" and hasattr(module, "initial_seed"):
            self._torch_seed = module.initial_seed()
        if name in ("numpy.random", "torch") and module is not None:
            self._others[name] = self._state_of(name)
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and callers.is_suites(path):
            self._blame(callers.short(path))
        elif not callers.is_for_library_import():
            self._has_drawn()

    def obstacle(self) -> Obstacle | None:
        """Call before each fork."""
        self.importing()
        self._chosen_state = None if self._common in self._unseeded else self._common.getstate()
        return self._drawn

    def renew(self) -> None:
        for generator in self._unseeded:
            random.Random.seed(generator)
        # Python has seeded `random` anew in the child, whatever the suite chose.
        if self._chosen_state is not None:
            self._common.setstate(self._chosen_state)
        numpy: Any = sys.modules.get("numpy.random")
        if numpy is not None and not _numpy_is_seeded(numpy):
            numpy.seed()
        if self._torch_has_no_seed():
            sys.modules["torch"].default_generator.seed()
