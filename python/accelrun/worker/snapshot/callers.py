"""Tells from the stack whose code is running: the suite's own, or an installed library's."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType

_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
#: Other folders that packages were installed into, as by `pip install --target`.
_TARGETS = tuple(
    os.path.join(folder, "")
    for folder in sys.path
    if not Path.cwd().is_relative_to(Path(folder).absolute())
    and any(Path(folder).glob("*.dist-info"))
)
_WATCHING = ("accelrun.worker.snapshot.", "accelrun._pytest_compat")
_INSTALLED = ("/site-packages/", "/dist-packages/")


def _is_installed(path: str) -> bool:
    return _INSTALLED[0] in path or _INSTALLED[1] in path or path.startswith(_TARGETS)


def is_suites(path: str) -> bool:
    return not (path.startswith(_STANDARD) or _is_installed(path))


def _is_standard(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path.startswith(_STANDARD) and not _is_installed(path)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _frames() -> Iterator[FrameType]:
    """From the innermost outwards, without those that do the watching."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not _module(frame).startswith(_WATCHING):
            yield frame
        frame = frame.f_back


def _nearest() -> FrameType:
    """That of the code which has called into the standard library."""
    return next((frame for frame in _frames() if not _is_standard(frame)), sys._getframe())


def package() -> str:
    return _module(_nearest()).partition(".")[0]


def place() -> str:
    frame = _nearest()
    path = frame.f_code.co_filename
    for folder in (*_INSTALLED, os.getcwd() + os.sep):
        path = path.rpartition(folder)[2]
    return f"{path}:{frame.f_lineno}"


def is_suite() -> bool:
    """Whether the suite's own code has made this very call."""
    return is_suites(next(_frames()).f_code.co_filename)


def is_for_suite() -> bool:
    """Whether it is made for the suite's code, and not for a library's import or for pytest."""
    for frame in _frames():
        if _module(frame).startswith(("_pytest.", "pluggy.", "accelrun.")):
            break
        if is_suites(frame.f_code.co_filename):
            return True
        if frame.f_code.co_name == "<module>":
            break
    return False


def suite_modules() -> list[tuple[str, dict[str, object]]]:
    """The file and the globals of each, in the order of their imports."""
    modules = [it for name, it in list(sys.modules.items()) if not name.startswith("accelrun")]
    spaces = [vars(it) for it in modules if type(it) is ModuleType]
    files = ((names.get("__file__"), names) for names in spaces)
    return [(path, names) for path, names in files if isinstance(path, str) and is_suites(path)]
