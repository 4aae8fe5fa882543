"""Makes up for the variables that native libraries read as they load, which nothing can watch."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from accelrun.shared import callers
from accelrun.worker import audit

#: A part of a library's file name, its variable, and its functions with `{}` for get and set.
_POOLS = [
    ("omp", "OMP_NUM_THREADS", ["omp_{}_threads"], ("get_max", "set_num")),
    ("mkl_rt", "MKL_NUM_THREADS", ["MKL_{}_Threads"], ("Get_Max", "Set_Num")),
    (
        "openblas",
        "OPENBLAS_NUM_THREADS",
        [f"{a}openblas_{{}}_num_threads{z}" for a in ("", "scipy_") for z in ("", "64_")],
        ("get", "set"),
    ),
]
_SETS_THREADS = re.compile("set_num_threads|threadpool_limits")
_LIBRARY = re.compile(rb"/.*/lib[^/\n]*(?:omp|mkl_rt|openblas)[^/\n]*\.so[.\d]*$", re.M)

#: A pool's variable, and the functions that get and set its number of threads.
Pool = tuple[str, Callable[[], int], Callable[[int], object]]


def _names_threads(code: CodeType) -> bool:
    inner = (it for it in code.co_consts if isinstance(it, CodeType))
    return any(map(_SETS_THREADS.search, code.co_names)) or any(map(_names_threads, inner))


class NativeReads:
    """The shared variables on which the state of native libraries may depend."""

    def __init__(self, shared: Iterable[str]) -> None:
        self._shared = shared
        self._may_size_pools = False
        self.end = audit.listen({"exec": self._run})

    def _run(self, code: object) -> None:
        if isinstance(code, CodeType) and callers.is_suites(code.co_filename):
            self._may_size_pools = self._may_size_pools or _names_threads(code)

    def variables(self) -> list[str]:
        """The variables that native libraries may have read by now.

        PyTorch's allocator may take its settings before any device is used. A size that the suite
        has given a pool cannot be told from an equal one that came from the pool's variable.
        """
        of_pools = [variable for _, variable, _, _ in _POOLS if self._may_size_pools]
        of_torch = [name for name in self._shared if name.startswith("PYTORCH_")]
        return of_pools + of_torch * ("torch" in sys.modules)


def _pools() -> Iterator[Pool]:
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "set_num_threads"):
        yield "OMP_NUM_THREADS", torch.get_num_threads, torch.set_num_threads
    for path in set(map(os.fsdecode, _LIBRARY.findall(Path("/proc/self/maps").read_bytes()))):
        for part, variable, patterns, (get, put) in _POOLS:
            for pattern in patterns if part in os.path.basename(path) else ():
                with contextlib.suppress(OSError, AttributeError):
                    library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
                    yield variable, library[pattern.format(get)], library[pattern.format(put)]


def resize_pools(before: Mapping[str, str], changed: Mapping[str, str]) -> None:
    """Resizes thread pools for a fork's variables, except those that the suite has sized."""
    if any(variable in changed for _, variable, _, _ in _POOLS):
        for variable, get, put in _pools():
            if variable in changed and str(get()) == before.get(variable):
                put(int(changed[variable]))


class LeaseEntry:
    """Rewrites the lease's entry in `/proc/PID/environ`, by which its holders are found."""

    _NAME, _ROOM = "ACCELRUN_LEASE", "ACCELRUN_LEASE_ROOM"

    def __init__(self) -> None:
        self._lease, self._room = map(self._entry, (self._NAME, self._ROOM))
        del os.environ[self._ROOM]
        # From now on the C library has a copy, and looks at neither entry.
        os.putenv(self._NAME, os.environ[self._NAME])

    @staticmethod
    def _entry(name: str) -> ctypes.Array[ctypes.c_char]:
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        value = getenv(name.encode())
        size = len(name) + 1 + len(ctypes.string_at(value))
        return (ctypes.c_char * size).from_address(value - len(name) - 1)

    def clear(self) -> None:
        self._lease.raw = bytes(len(self._lease))

    def show_own(self) -> None:
        entry = os.fsencode(f"{self._NAME}={os.environ.get(self._NAME, '')}")
        self._room.raw = entry[: len(self._room)].ljust(len(self._room), b"\0")
