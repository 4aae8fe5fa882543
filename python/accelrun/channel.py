"""JSON lines to and from the binary.

Tests replace `json`, `os`, `open` and `socket`, so this holds on to objects made before any test.
"""

from __future__ import annotations

from collections import deque
from io import FileIO
from json import JSONDecoder, JSONEncoder
from typing import Any

VERSION = 1

_encode = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = JSONDecoder().decode


class Closed(Exception):
    """The binary has gone."""


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def on_the_wire(text: str) -> str:
    """A text as the binary gives it back. It cannot hold lone surrogates."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


class Channel:
    def __init__(self, fd: int) -> None:
        self._file = FileIO(fd, "r+", closefd=False)
        self._lines: deque[bytes] = deque()
        self._partial: list[bytes] = []

    def write(self, message: object) -> None:
        try:
            write_all(self._file, _encode(message).encode("utf-8", "replace") + b"\n")
        except OSError as error:
            raise Closed from error

    def send(self, kind: str, /, **fields: object) -> None:
        self.write({kind: fields})

    def receive(self) -> tuple[str, Any]:
        """The kind and the fields of the next message."""
        while not self._lines:
            try:
                chunk = self._file.read(1 << 16)
            except OSError as error:
                raise Closed from error
            if not chunk:
                raise Closed
            *ended, rest = chunk.split(b"\n")
            if ended:
                ended[0] = b"".join([*self._partial, ended[0]])
                self._partial.clear()
                self._lines.extend(ended)
            self._partial.append(rest)
        ((kind, fields),) = _decode(self._lines.popleft().decode()).items()
        return kind, fields

    def ask(self, kind: str, /, **fields: object) -> Any:
        self.send(kind, **fields)
        return self.receive()[1]
