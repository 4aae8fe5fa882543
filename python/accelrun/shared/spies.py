"""Sees calls of functions that Python has no audit event for."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any


class Spy:
    """Stands in for a module's function. It still works after `remove`, as a suite may keep it."""

    def __init__(self, module: ModuleType, name: str, see: Callable[..., object]) -> None:
        self._module, self._name = module, name
        self._function = getattr(module, name)
        self._see: Callable[..., object] | None = see
        functools.update_wrapper(self, self._function)
        setattr(module, name, self)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._see is not None:
            self._see(*arguments, **keywords)
        return self._function(*arguments, **keywords)

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return pkgutil.resolve_name, (f"{self._module.__name__}:{self._name}",)

    def remove(self) -> None:
        self._see = None
        if getattr(self._module, self._name) is self:
            setattr(self._module, self._name, self._function)
