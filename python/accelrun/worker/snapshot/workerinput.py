"""pytest-xdist's `workerinput`, watched for the entries that may differ between workers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from accelrun.shared import callers
from accelrun.worker.snapshot.watcher import Watcher

#: The entries that are known to be the same in every worker.
_COMMON = {"workercount", "testrunuid", "mainargv", "randomly_seed", "sock_port", "statusdb_token"}
#: coverage names its file by the process, so pytest-cov has the worker's name only as a label.
_HARMLESS_READERS = frozenset(["accelrun", "pytest_cov"])


class WatchedInput(dict[str, Any]):
    def __init__(self, entries: dict[str, Any], watcher: Watcher) -> None:
        super().__init__(entries)
        self._watcher = watcher

    def _note(self, key: object = "workerid") -> None:
        if key not in _COMMON and callers.package() not in _HARMLESS_READERS:
            self._watcher.stop_before("read", f"read workerinput[{key!r}]")

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        self._note()
        return super().__iter__()

    def items(self) -> Any:
        self._note()
        return super().items()

    def values(self) -> Any:
        self._note()
        return super().values()

    def __repr__(self) -> str:
        self._note()
        return super().__repr__()

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)
