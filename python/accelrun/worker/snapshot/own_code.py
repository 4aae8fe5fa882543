"""Knows the suite's own native code, which may read the mask as it loads, unseen by any watch."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path

from accelrun.shared import callers

_MAPPED_CODE = re.compile(rb" r-xp [^/\n]*(/.*)")
_SYSTEM = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/")


def _mapped() -> set[str]:
    return set(map(os.fsdecode, _MAPPED_CODE.findall(Path("/proc/self/maps").read_bytes())))


@functools.cache
def _installed_from(project: Path) -> frozenset[str]:
    """The libraries of the packages that were built in this folder, as by `pip install .`."""
    files: list[str] = []
    for origin in (it for at in sys.path for it in Path(at).glob("*.dist-info/direct_url.json")):
        with contextlib.suppress(OSError, ValueError, LookupError):
            if f"{json.loads(origin.read_bytes())['url']}/".startswith(f"{project.as_uri()}/"):
                listed = importlib.metadata.PathDistribution(origin.parent).files or ()
                files += (os.path.realpath(it.locate()) for it in listed if ".so" in it.suffixes)
    return frozenset(files)


class OwnCode:
    def __init__(self) -> None:
        #: The libraries that have been looked at, and one of them that is the suite's.
        self._known = _mapped()
        self._own: str | None = None
        self._projects: set[Path] = set()
        self.add_project(Path.cwd())

    def add_project(self, folder: Path) -> None:
        self._projects |= {folder.resolve()} - {Path("/")}

    def has_module(self, path: str) -> bool:
        """Whether an extension module is the suite's own, wherever it was built."""
        return callers.is_suites(path) or self._has(os.path.realpath(path))

    def loaded(self) -> str | None:
        """One of the suite's own libraries that is loaded, however it came into the process."""
        self._known |= (new := _mapped() - self._known)
        self._own = self._own or next(filter(self._has, new), None)
        return self._own

    def _has(self, path: str) -> bool:
        if callers.is_installed(path):
            return any(path in _installed_from(project) for project in self._projects)
        # A project may have its Python environment inside it, or lie inside that.
        environments = (f"{os.path.realpath(it)}/lib/" for it in (sys.prefix, sys.base_prefix))
        is_inside = any(Path(path).is_relative_to(project) for project in self._projects)
        return is_inside and not path.startswith((*_SYSTEM, *environments))
