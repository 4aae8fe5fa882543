"""Tells the binary which files the suite has loaded, since a journal holds only while they stay."""

from __future__ import annotations

import os
from builtins import open  # noqa: UP029 (a test may have replaced it)
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

import pytest

from accelrun.commands.items import CommandItem
from accelrun.protocol import Imported
from accelrun.shared import callers
from accelrun.shared.channel import Channel
from accelrun.worker import audit


class ImportedFiles:
    """Reports imported files. Installed packages are left out: their own lists stand for them."""

    def __init__(self, binary: Channel, root: Path, items: Iterable[pytest.Item]) -> None:
        self._binary = binary
        self._root = os.path.join(root, "")
        self._reported: set[str] = set()
        #: Files that `sys.modules` may not show, as those of doctests, scripts and `runpy`.
        self._others = {it.file if isinstance(it, CommandItem) else it.path for it in items}
        self._may_have_new = True
        audit.listen({"exec": self._execute, "import": self._load, "ctypes.dlopen": self._load})

    def _execute(self, code: object) -> None:
        if isinstance(code, CodeType) and code.co_filename.startswith(os.sep):
            self._others.add(Path(code.co_filename))
            self._may_have_new = True

    def _load(self, *_: object) -> None:
        self._may_have_new = True

    def report(self) -> None:
        if not self._may_have_new:
            return
        others, self._others, self._may_have_new = self._others, set(), False
        modules = (str(names["__file__"]) for names in callers.suite_modules())
        paths = {*modules, *map(str, list(others)), *self._libraries()} - self._reported
        self._reported |= paths
        if files := sorted(filter(callers.is_suites, paths)):
            self._binary.send(Imported(files=files))

    def _libraries(self) -> Iterator[str]:
        """The native code that was built in the checkout."""
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            for _, permissions, *_, path in (line.rstrip("\n").split(None, 5) for line in maps):
                if "x" in permissions and path.startswith(self._root):
                    yield path
