"""Passes Python's audit events on. A hook cannot be removed, so one serves every listener."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

Listener = Callable[..., object]

_listeners: dict[str, tuple[Listener, ...]] = {}


@functools.cache
def _add_hook() -> None:
    # The interpreter's end clears this module's names, and the hook is called even then.
    listeners = _listeners

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in listeners:
            for listener in listeners[event]:
                listener(*arguments)

    sys.addaudithook(hook)
    atexit.register(listeners.clear)


def listen(listeners: Mapping[str, Listener]) -> Callable[[], None]:
    """Calls each listener with its event's arguments, before the action. Returns the undo."""
    _add_hook()
    for event, listener in listeners.items():
        _listeners[event] = (*_listeners.get(event, ()), listener)

    def undo() -> None:
        for event, listener in listeners.items():
            if others := tuple(it for it in _listeners.pop(event, ()) if it is not listener):
                _listeners[event] = others

    return undo
