"""Sends and receives messages on the socket to the binary.

Tests replace `os`, `open` and `socket`, so this holds on to objects made before any test.
"""

from __future__ import annotations

from collections import deque
from io import FileIO

from accelrun import protocol
from accelrun._record import R, Record


class ChannelClosed(Exception):
    """The binary has gone."""


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


class Channel:
    def __init__(self, fd: int, incoming: protocol.Kinds) -> None:
        self._file = FileIO(fd, "r+", closefd=False)
        self._incoming = incoming
        self._lines: deque[bytes] = deque()
        self._partial: list[bytes] = []

    def fileno(self) -> int:
        return self._file.fileno()

    def forget_input(self) -> None:
        """Drops buffered input in a fork, which has another socket under the same number."""
        self._lines.clear()
        self._partial.clear()

    def send(self, message: Record) -> None:
        try:
            write_all(self._file, protocol.encode(message))
        except OSError as error:
            raise ChannelClosed from error

    def receive(self) -> Record:
        while not self._lines:
            try:
                chunk = self._file.read(1 << 16)
            except OSError as error:
                raise ChannelClosed from error
            if not chunk:
                raise ChannelClosed
            *ended, rest = chunk.split(b"\n")
            if ended:
                ended[0] = b"".join([*self._partial, ended[0]])
                self._partial.clear()
                self._lines.extend(ended)
            self._partial.append(rest)
        return protocol.decode(self._lines.popleft(), self._incoming)

    def expect(self, kind: type[R]) -> R:
        message = self.receive()
        if not isinstance(message, kind):
            raise protocol.unexpected(message, kind.__name__)
        return message

    def ask(self, request: Record, reply: type[R]) -> R:
        self.send(request)
        return self.expect(reply)
