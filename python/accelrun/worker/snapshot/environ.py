"""Watches `os.environ` for the variables that differ between workers."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from accelrun.protocol import EnvChange, Watched
from accelrun.shared import callers
from accelrun.worker.snapshot.watcher import Obstacle, Watcher

#: syrupy only asks whether it is in a worker.
_HARMLESS_READERS = ("accelrun", "syrupy")
#: PyTorch reads this variable when it is asked for devices, just before it starts CUDA.
_BEFORE_CUDA = "PYTORCH_NVML_BASED_CUDA_CHECK"
_READ_ALL = "read the whole environment"
_USES = ("add", "contains", "eq", "ne", "format", "getitem", "hash", "iter", "len", "repr", "str")


class _WatchedValue(str):
    """A value from a library's walk over the environment, which reports when it is used.

    `import torch` makes such a walk, through tqdm, and uses none of the watched values.
    """

    _on_use: Callable[[], None]

    def __getattribute__(self, name: str) -> Any:
        if name not in ("__class__", "_on_use"):
            self._on_use()
        return super().__getattribute__(name)

    def __radd__(self, other: str) -> str:
        return other + str(self)

    def __int__(self) -> int:
        return int(str(self))

    def __reduce_ex__(self, _protocol: object) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _reporting(method: Callable[..., object]) -> Callable[..., object]:
    def use(value: _WatchedValue, *arguments: object) -> object:
        value._on_use()
        return method(value, *arguments)

    return use


for _name in _USES:
    setattr(_WatchedValue, f"__{_name}__", _reporting(getattr(str, f"__{_name}__")))


class EnvironWatch:
    def __init__(self, watched: Watched, watcher: Watcher) -> None:
        #: The shared variables that have been read.
        self.read: set[str] = set()
        #: The line that has last asked PyTorch for its devices.
        self.asked_for_cuda: str | None = None
        self._own, self._shared = set(watched.own), set(watched.shared)
        self._caps = set(watched.caps)
        self._watcher = watcher
        self._written: set[str] = set()
        #: The names that a walk has yet to look up, if one is going on.
        self._walk: deque[str | bytes] = deque()
        self._passed: list[tuple[weakref.ref[_WatchedValue], str]] = []
        self._environs: list[Any] = [os.environ, os.environb]
        self._plain: Any = type(os.environ)

    def begin(self) -> None:
        """Swaps the class of `os.environ`. The object stays the same, since modules keep it."""
        watch, plain = self, self._plain

        def walk(environ: Any) -> Iterator[Any]:
            # What native code, such as JSON's, does with a value cannot be seen.
            if callers.is_for_suite():
                watch._watcher.stop_before("read", _READ_ALL)
            watch._watcher.checkpoint()
            watch._walk = deque(plain.__iter__(environ))
            return iter(list(watch._walk))

        def write(environ: Any, key: Any, value: Any) -> None:
            plain.__setitem__(environ, key, value)
            # A cap stays as it is, and a worker that has none would lack this value.
            is_written = key in plain.__iter__(environ) and plain.__getitem__(environ, key) == value
            (watch._written if is_written else watch.read).add(os.fsdecode(key))

        def delete(environ: Any, key: Any) -> None:
            watch._get(environ, key)
            plain.__delitem__(environ, key)
            watch._written.add(os.fsdecode(key))

        def show(environ: Any) -> Any:
            watch._watcher.stop_before("read", _READ_ALL)
            return plain.__repr__(environ)

        methods = {"__iter__": walk, "__setitem__": write, "__delitem__": delete, "__repr__": show}
        get = {"__getitem__": lambda environ, key: watch._get(environ, key)}
        watching = type(plain.__name__, (plain,), {**methods, **get})
        for environ in self._environs:
            environ.__class__ = watching

    def end(self) -> None:
        for environ in self._environs:
            environ.__class__ = self._plain

    def _get(self, environ: Any, key: Any) -> Any:
        in_walk = bool(self._walk) and self._walk.popleft() == key
        if not in_walk:
            self._walk.clear()
        name = os.fsdecode(key) if isinstance(key, bytes) else key
        if name == _BEFORE_CUDA and not in_walk:
            self._watcher.checkpoint()
            self.asked_for_cuda = callers.location()
        is_suites = name in self._written and name not in self._caps
        is_watched = (name in self._own or name in self._shared) and not is_suites
        if is_watched and callers.package() not in _HARMLESS_READERS:
            if in_walk and isinstance(key, str):
                return self._pass(name, self._plain.__getitem__(environ, key))
            if name in self._own:
                self._watcher.stop_before("read", f"read {name}")
            self.read.add(name)
        return self._plain.__getitem__(environ, key)

    def _pass(self, name: str, value: str) -> str:
        watched = _WatchedValue(value)
        watched._on_use = lambda: self._watcher.stop_after("read", f"read {name}")
        self._passed.append((weakref.ref(watched), callers.location()))
        return watched

    def kept_copy(self) -> Obstacle | None:
        self._passed = [
            (value, location) for value, location in self._passed if value() is not None
        ]
        for _, location in self._passed:
            return Obstacle(
                kind="read", event=f"{location} kept a copy of the environment", has_location=True
            )
        return None

    def unwritten(self, change: EnvChange) -> EnvChange:
        """The change without what the suite has set, as it would in a spawned worker too."""
        return EnvChange(
            set={name: value for name, value in change.set.items() if name not in self._written},
            unset=[name for name in change.unset if name not in self._written],
        )
