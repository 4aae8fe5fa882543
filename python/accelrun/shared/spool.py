"""Writes and reads what travels between a worker and the controller, past the binary.

Only built-in types are written, so reading never imports a test's modules or a framework.
"""

from __future__ import annotations

import os
import pickle
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any

from accelrun.protocol import Span
from accelrun.shared.channel import write_all

_BUILT_IN: tuple[Any, ...] = (str, int, float, bytes, tuple, list, dict, set, frozenset)


def text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if any(obj is kind for kind in _BUILT_IN):
            return NotImplemented
        for kind in _BUILT_IN[1:]:
            if isinstance(obj, kind):
                return kind, (kind(obj),)
        return str, (str.__str__(text_of(obj)),)


class _Unpickler(pickle.Unpickler):
    """Loads only built-in types, since reports may come from a journal, which must not run code."""

    def find_class(self, module: str, name: str) -> Any:
        for kind in _BUILT_IN:
            if (module, name) == ("builtins", kind.__name__):
                return kind
        raise pickle.UnpicklingError(f"a report names {module}.{name}, which is no built-in type")


def dumps(value: object) -> bytes:
    buffer = BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def pack(value: object) -> str:
    """Encodes a value as text that the binary passes on unread."""
    return dumps(value).hex()


def unpack(text: str) -> Any:
    return pickle.loads(bytes.fromhex(text))


class Writer:
    def __init__(self, path: str) -> None:
        self._open(path)

    def _open(self, path: str) -> None:
        # A worker's spool stays open until the process ends, since a report can come at any time.
        self._file = FileIO(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w", closefd=False)
        self._size = 0

    def switch_to(self, path: str) -> None:
        self.close()
        self._open(path)

    def append(self, data: bytes) -> Span:
        write_all(self._file, data)
        self._size += len(data)
        return self._size - len(data), len(data)

    def close(self) -> None:
        os.close(self._file.fileno())


def read(folder: Path, worker: int, span: Span, rank: int | None = None) -> Any:
    offset, length = span
    name = f"{worker}.{rank}" if rank else worker
    with open(f"{folder}/{name}.spool", "rb") as file:
        file.seek(offset)
        return _Unpickler(BytesIO(file.read(length))).load()
