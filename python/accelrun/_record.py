"""The base of typed data that travels between processes, and its conversion from and to JSON."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args, get_origin, get_type_hints

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(kw_only_default=True, frozen_default=True)
    class Record: ...

else:
    # Every process defines some fifty record classes as it starts. A dataclass or a NamedTuple
    # compiles code for each, which a namespace does not; the type checker sees a dataclass all the
    # same.
    Record = SimpleNamespace

R = TypeVar("R", bound=Record)
_Converter = Callable[[Any], Any]


class MissingField(ValueError):
    """The data lacks a field that has no default."""


def fields_of(value: object) -> dict[str, Any]:
    """The fields that were given. It serves as a JSON encoder's `default`."""
    if not isinstance(value, Record):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return vars(value)


def from_json(kind: type[R], data: dict[str, Any]) -> R:
    """Makes a record. Unknown fields are ignored, and any with a default may be null or absent."""
    fields = {}
    for name, has_default, convert in _fields(cast(type, kind)):
        if (value := data.get(name)) is not None:
            fields[name] = convert(value)
        elif not has_default:
            if name not in data:
                raise MissingField(f"{kind.__name__} lacks the field {name!r}")
            fields[name] = None
    return kind(**fields)


@cache
def _fields(kind: type) -> list[tuple[str, bool, _Converter]]:
    hints = get_type_hints(kind)
    return [(name, hasattr(kind, name), _converter(hint)) for name, hint in hints.items()]


def _unchanged(value: object) -> object:
    return value


def _converter(hint: Any) -> _Converter:
    """Makes records of JSON's objects and tuples of its arrays, wherever `hint` has them."""
    origin = get_origin(hint)
    if origin is None:
        is_record = isinstance(hint, type) and issubclass(hint, Record)
        return (lambda value: from_json(hint, value)) if is_record else _unchanged
    parts = [_converter(part) for part in get_args(hint) if part is not NoneType]
    if origin is tuple:
        return lambda value: tuple([part(item) for part, item in zip(parts, value, strict=True)])
    if all(part is _unchanged for part in parts):
        return _unchanged
    inner = parts[-1]
    if origin in (list, Sequence):
        return lambda value: [inner(item) for item in value]
    if origin is dict:
        return lambda value: {key: inner(item) for key, item in value.items()}
    if origin is UnionType and len(parts) == 1:
        return lambda value: None if value is None else inner(value)
    raise TypeError(f"{hint} cannot be read from JSON")
