"""Names each fixture that outlives a test, and does so alike in every process."""

from __future__ import annotations

import re
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import FixtureKey, FixtureTable, on_the_wire

#: pytest makes fixtures of `setUpClass`, `setup_module` and their like.
_XUNIT = re.compile(r"_(?:unittest|xunit)_(\w+?)_fixture_.*")
_MAX_PARAMETER_CHARS = 100


def is_shared(fixture: pytest.FixtureDef[Any], item: pytest.Item) -> bool:
    """Whether a fixture outlives its test. pytest's own cost nothing, and do not count."""
    if compat.scope_of(fixture, item) == "function":
        return False
    is_pytests = str(getattr(fixture.func, "__module__", "")).startswith("_pytest.")
    return not is_pytests or _XUNIT.fullmatch(fixture.argname) is not None


def key_of(fixture: pytest.FixtureDef[Any], item: pytest.Item) -> FixtureKey:
    xunit = _XUNIT.fullmatch(fixture.argname)
    name = xunit[1] if xunit else fixture.argname
    return on_the_wire(_node(fixture, item)), name, on_the_wire(_parameters(fixture, item))


def _node(fixture: pytest.FixtureDef[Any], item: pytest.Item) -> str:
    scope = compat.scope_of(fixture, item)
    if scope in ("session", "package"):
        return fixture.baseid
    kind: type[pytest.Collector] = pytest.Class if scope == "class" else pytest.Module
    return (item.getparent(kind) or item).nodeid


def _parameters(fixture: pytest.FixtureDef[Any], item: pytest.Item) -> str:
    """The parameters of a fixture and of those that it takes. Each change sets it up again."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return ""
    known, names = compat.fixtures_of(item), [fixture.argname]
    for name in names:
        taken = (other for it in known.get(name, ()) for other in it.argnames)
        names += [other for other in dict.fromkeys(taken) if other not in names]
    given = (name for name in names if name in callspec.params)
    return "-".join(_text(callspec.params[name], callspec.indices[name]) for name in given)


def _text(value: object, index: int) -> str:
    """A parameter's text if that is the same in every process, and otherwise its index."""
    if _is_plain(value) and len(text := str(value)) <= _MAX_PARAMETER_CHARS:
        return text
    return f"#{index}"


def _is_plain(value: Any, depth: int = 3) -> bool:
    if type(value) in (tuple, list, dict):
        parts = value.items() if type(value) is dict else value
        is_small = depth > 0 and len(value) <= _MAX_PARAMETER_CHARS
        return is_small and all(_is_plain(part, depth - 1) for part in parts)
    if type(value) is int:
        return bool(value.bit_length() <= _MAX_PARAMETER_CHARS)
    return type(value) in (str, float, bool, type(None))


class FixtureSets:
    """Numbers the distinct sets of shared fixtures that tests use."""

    def __init__(self) -> None:
        self._keys: dict[FixtureKey, int] = {}
        self._sets: dict[tuple[int, ...], int] = {(): 0}

    def add(self, item: pytest.Item) -> int:
        known, keys = compat.fixtures_of(item), self._keys
        used = (known[name][-1] for name in getattr(item, "fixturenames", ()) if known.get(name))
        shared = (key_of(it, item) for it in used if is_shared(it, item))
        numbers = tuple(keys.setdefault(key, len(keys)) for key in shared)
        return self._sets.setdefault(numbers, len(self._sets))

    def table(self) -> FixtureTable:
        return FixtureTable(keys=list(self._keys), sets=[list(it) for it in self._sets])
