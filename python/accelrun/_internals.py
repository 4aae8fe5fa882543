"""Every use of what Python and the frameworks keep private. Look here after a release."""

from __future__ import annotations

import atexit
import contextlib
import getpass
import importlib
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

# Python.


def interpreter_flags() -> list[str]:
    """The interpreter's flags as a command line. Only a private call of `subprocess` gives them."""
    return list(subprocess._args_from_interpreter_flags())  # type: ignore[attr-defined]


def watch_imports(began: Callable[[str], None], ended: Callable[[str], None]) -> Callable[[], None]:
    """Calls back as each import begins and ends. Returns a function that undoes this.

    A wrapper of `__import__` would be on the stack, and so be blamed for warnings; the manager of a
    module's lock is not. From 3.15 on, dotted names have a manager of their own.
    """
    machinery = vars(sys.modules["importlib._bootstrap"])
    names = ("_ModuleLockManager", "_HierarchicalLockManager")
    plain = {name: machinery[name] for name in names if name in machinery}

    def watched(manager: type) -> type:
        class Watched(manager):  # type: ignore[misc]
            def __init__(self, name: str) -> None:
                super().__init__(name)
                self.module = name

            def __enter__(self) -> None:
                super().__enter__()
                began(self.module)

            def __exit__(self, *error: object) -> None:
                super().__exit__(*error)
                ended(self.module)

        return Watched

    machinery.update({name: watched(manager) for name, manager in plain.items()})
    return lambda: machinery.update(plain)


def watch_seeding(see: Callable[[random.Random, bool], None]) -> Callable[[], None]:
    """Calls `see` with each generator that is seeded, and whether with a given value.

    Returns a function that undoes this. Numba and others know `random.seed` by its identity, so
    that stays as it is; but every seeding ends by setting `gauss_next`.
    """

    def put(generator: random.Random, value: object) -> None:
        vars(generator)["gauss_next"] = value
        frame = sys._getframe(1)
        if frame.f_globals is vars(random) and frame.f_code.co_name in ("seed", "setstate"):
            see(generator, frame.f_locals.get("a", "a state") is not None)

    kind: Any = random.Random
    kind.gauss_next = property(lambda generator: vars(generator)["gauss_next"], put)
    return lambda: delattr(kind, "gauss_next")


def entropy_sources() -> list[tuple[ModuleType, str]]:
    """The functions that give random bytes. `secrets` and NumPy draw through `random`'s copy."""
    return [(os, "urandom"), (random, "_urandom")]


def run_exit_handlers() -> None:
    """Runs the exit handlers now, which nothing public does without ending the interpreter."""
    atexit._run_exitfuncs()


def _sees_imports() -> bool:
    names, seen = ["accelrun_absent", "accelrun.absent"], list[str]()
    undo = watch_imports(seen.append, seen.append)
    try:
        for name in names:
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(name)
    finally:
        undo()
    return seen == [name for name in names for _ in ("began", "ended")]


def _sees_seeding() -> bool:
    seen: list[bool] = []
    undo = watch_seeding(lambda _, is_given: seen.append(is_given))
    try:
        random.Random().seed(1)
    finally:
        undo()
    return seen == [False, True]


def unknown_python() -> str | None:
    """Names a private feature that snapshots rely on and this Python lacks, if there is one."""
    checks: dict[str, Callable[[], object]] = {
        "importlib's module locks": _sees_imports,
        "random.Random.gauss_next": _sees_seeding,
        "random._urandom": lambda: "_urandom" in random.SystemRandom.getrandbits.__code__.co_names,
        "atexit._run_exitfuncs": lambda: atexit._run_exitfuncs,
    }
    for name, check in checks.items():
        with contextlib.suppress(Exception):
            if check():
                continue
        return f"{name} in Python {sys.version.split()[0]}"
    return None


# Frameworks.

_JAX_BRIDGE, _CUPY_DRIVER = "jax._src.xla_bridge", "cupy_backends.cuda.api.driver"
_JAX_NAMES = ("_backends", "_backend_lock", "backends_are_initialized", "local_devices")


def unknown_framework(package: str) -> str | None:
    """Names a private attribute that the checks of a fork rely on and this package lacks."""
    needed: dict[str, tuple[str, ...]] = {}
    module: Any = sys.modules.get(package)
    if package == "jax":
        needed = {_JAX_BRIDGE: (*_JAX_NAMES, "process_count")}
    elif package == "cupy":
        needed = {_CUPY_DRIVER: ("ctxGetCurrent",)}
    elif package == "torch":
        version = getattr(module, "version", None)
        if getattr(version, "cuda", None) or getattr(version, "hip", None):
            needed = {"torch._C": ("_cuda_getDeviceCount",)}
    for owner, names in needed.items() if module is not None else ():
        found = sys.modules.get(owner) or getattr(module, owner.rpartition(".")[2], None)
        for name in names:
            if not hasattr(found, name):
                return f"{owner}.{name}"
    return None


def jax_bridge() -> Any:
    """The module that has JAX's backends, once they have started."""
    bridge = sys.modules.get(_JAX_BRIDGE)
    return bridge if bridge is not None and bridge.backends_are_initialized() else None


def jax_platforms() -> list[str]:
    """The platforms of JAX's started backends. Every public call would start the backends."""
    return list(sys.modules[_JAX_BRIDGE]._backends)


def jax_is_starting() -> bool:
    """Whether JAX is starting or has started. The public call would wait for JAX's lock."""
    bridge = sys.modules.get(_JAX_BRIDGE)
    lock = getattr(bridge, "_backend_lock", None)
    return bool(getattr(bridge, "_backends", None)) or (lock is not None and lock.locked())


def _torch_function(name: str) -> Any:
    return getattr(getattr(sys.modules.get("torch"), "_C", None), name, None)


def torch_device_count(cuda: Any) -> int:
    """The runtime's own count of devices. The public call may only work it out from the mask."""
    return int((_torch_function("_cuda_getDeviceCount") or cuda.device_count)())


def torch_contexts(cuda: Any) -> list[int] | None:
    """The devices that have a context. Every public call about a device would create one."""
    has_context = _torch_function("_cuda_hasPrimaryContext")
    return has_context and [it for it in range(torch_device_count(cuda)) if has_context(it)]


def cupy_driver() -> Any:
    return sys.modules.get(_CUPY_DRIVER)


# Inductor.

INDUCTOR_CODE_CACHE = "torch._inductor.codecache"


def is_inductors_default(value: str) -> bool:
    """Whether a variable holds a default that Inductor put in the environment on its import."""
    if "torchinductor_" not in value:
        return False
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    return Path(value).is_relative_to(Path(tempfile.gettempdir(), f"torchinductor_{user}"))


def size_inductors_pool(size: int) -> None:
    """Sets the default size of Inductor's pool, so a size that the suite has assigned stays."""
    config: Any = sys.modules.get("torch._inductor.config")
    with contextlib.suppress(AttributeError, KeyError):
        config._config["compile_threads"].default = size


def move_inductors_headers(code_cache: ModuleType, folder: Path) -> None:
    """Moves Inductor's precompiled headers, whose folder no setting names."""
    vars(code_cache).update(_HEADER_DIR=str(folder), _HEADER_LOCK_DIR=str(folder / "locks"))


def finalize(objects: Iterable[object]) -> None:
    """Calls each object's `__del__` as the garbage collector would: once, only printing errors."""
    import ctypes

    call = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_CallFinalizer", ctypes.pythonapi))
    for one in objects:
        call(ctypes.py_object(one))
