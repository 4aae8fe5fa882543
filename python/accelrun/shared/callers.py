"""Tells from the stack whose code is running: the suite's own, or an installed library's."""

from __future__ import annotations

import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType

from accelrun.shared.frameworks import RUNTIMES

#: Code with no file, such as a frozen module's or a dataclass's, has a name in angle brackets.
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<")
#: Other folders that packages were installed into, as by `pip install --target`.
_TARGETS = tuple(
    os.path.join(folder, "")
    for folder in sys.path
    if not Path.cwd().is_relative_to(Path(folder).absolute())
    and any(Path(folder).glob("*.dist-info"))
)
_INSTALLED = ("/site-packages/", "/dist-packages/")
_WATCHING = (
    *(f"accelrun.shared.{name}" for name in ("callers", "frozen", "spies")),
    *(f"accelrun.worker.{name}" for name in ("audit", "caps", "exit_handlers", "snapshot.")),
    "accelrun._internals",
)
_RUNNERS = ("_pytest.", "pluggy.", "accelrun.")


def is_installed(path: str) -> bool:
    return _INSTALLED[0] in path or _INSTALLED[1] in path or path.startswith(_TARGETS)


def is_suites(path: str) -> bool:
    return not (path.startswith(_STANDARD) or is_installed(path))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]


def _frames() -> Iterator[FrameType]:
    """The stack's frames from the innermost outwards, without those that do the watching."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not (_module(frame).startswith(_WATCHING) or frame.f_code.co_filename.startswith("<")):
            yield frame
        frame = frame.f_back


def _nearest() -> FrameType:
    """The frame of the code that has called into the standard library."""
    for frame in _frames():
        path = frame.f_code.co_filename
        if is_installed(path) or not path.startswith(_STANDARD):
            return frame
    return sys._getframe()


def _originator() -> FrameType | None:
    """The frame for which the running call is made: the suite's code, or a library's import."""
    for frame in _frames():
        if _module(frame).startswith(_RUNNERS):
            break
        if is_suites(frame.f_code.co_filename) or frame.f_code.co_name == "<module>":
            return frame
    return None


def module() -> str:
    """The name of the module that has made this very call."""
    return _module(next(_frames(), sys._getframe()))


def package() -> str:
    return _package(_nearest())


def is_for_suite() -> bool:
    frame = _originator()
    return frame is not None and is_suites(frame.f_code.co_filename)


def is_for_library_import() -> bool:
    frame = _originator()
    return frame is not None and not is_suites(frame.f_code.co_filename)


def short(path: str) -> str:
    for folder in (*_INSTALLED, os.getcwd() + os.sep):
        path = path.rpartition(folder)[2]
    return path


def location() -> str:
    """The calling `file:line` that a user could move. A framework's own line is a last resort."""

    def is_movable(frame: FrameType) -> bool:
        path, is_import = frame.f_code.co_filename, frame.f_code.co_name == "<module>"
        is_library = is_import and is_installed(path)
        return (is_library or is_suites(path)) and _package(frame) not in RUNTIMES

    callers = itertools.takewhile(lambda it: not _module(it).startswith(_RUNNERS), _frames())
    frame = next(filter(is_movable, callers), None) or _nearest()
    return f"{short(frame.f_code.co_filename)}:{frame.f_lineno}"


def suite_modules() -> list[dict[str, object]]:
    """The globals of each of the suite's modules, in the order of their imports."""
    modules = [it for name, it in list(sys.modules.items()) if not name.startswith("accelrun")]
    spaces = [vars(it) for it in modules if type(it) is ModuleType]
    return [it for it in spaces if isinstance(path := it.get("__file__"), str) and is_suites(path)]


def has_extension(modules: list[dict[str, object]]) -> bool:
    return any(str(names["__file__"]).endswith(".so") for names in modules)
