"""Makes Inductor, the compiler of `torch.compile`, follow a worker's variables in full."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from accelrun import _internals
from accelrun.plugins.process import Process


def adapt(process: Process) -> None:
    process.register(_Pool())
    folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""))
    if folder.name == "accelrun-inductor":
        _Headers(folder / "precompiled_headers").keep()


class _Pool:
    """Resizes Inductor's pool, which in a fork was sized by another worker's import."""

    def __init__(self) -> None:
        self._is_sized = False

    def pytest_runtest_logstart(self) -> None:
        if not self._is_sized:
            self._is_sized = True
            if (size := os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", "")).isdecimal():
                _internals.size_inductors_pool(int(size))


class _Headers:
    """Moves Inductor's precompiled C++ headers from TMPDIR into its cache.

    A job that lacks them makes them again, even if it finds every kernel in the cache.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self) -> None:
        if module := sys.modules.get(_internals.INDUCTOR_CODE_CACHE):
            _internals.move_inductors_headers(module, self._folder)
        else:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_wanted = name == _internals.INDUCTOR_CODE_CACHE
        spec = PathFinder.find_spec(name, path, target) if is_wanted else None
        if spec is not None:
            loader: Any = spec.loader
            run = loader.exec_module

            def run_and_move(module: ModuleType) -> None:
                run(module)
                _internals.move_inductors_headers(module, self._folder)

            loader.exec_module = run_and_move
        return spec
