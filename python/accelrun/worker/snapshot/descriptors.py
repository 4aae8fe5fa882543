"""Gives each fork open files of its own, where `fork` would have them share offsets and content."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelrun._record import Record
from accelrun.worker.snapshot.watcher import Obstacle

_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty")
#: A nameless file's content is held in the snapshot's memory.
_MAX_BYTES = 16 << 20

Identity = tuple[int, int]


def _open_now() -> Iterator[tuple[int, os.stat_result]]:
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # One was the listing's own.
            yield fd, os.fstat(fd)


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def replace(fds: Iterable[int], by: int) -> None:
    for fd in fds:
        os.dup2(by, fd, os.get_inheritable(fd))


class Inherited:
    """What a worker is started with, beside its standard streams: its sockets and its lease."""

    def __init__(self, channel: int) -> None:
        self.fds = [channel, *(fd for fd, _ in _open_now() if fd > 2 and os.get_inheritable(fd))]
        self.streams = [_identity(os.fstat(fd)) for fd in (1, 2)]


class _File(Record):
    fds: list[int]
    flags: int
    offset: int
    #: The content of a file with no name, such as those into which pytest captures output.
    content: bytes | None


class OpenFiles:
    """The open files as they are just before a fork. The template goes on writing to them."""

    def __init__(self, streams: list[Identity], own: Iterable[int]) -> None:
        #: The descriptors that lead to the worker's stdout, and to its stderr. Capture moves and
        #: copies them.
        self.streams: list[list[int]] = [[] for _ in streams]
        self.obstacle: Obstacle | None = None
        self._files: dict[tuple[Identity, int, int], _File] = {}
        for fd, status in _open_now():
            if _identity(status) in streams:
                self.streams[streams.index(_identity(status))].append(fd)
            elif fd not in own:
                self.obstacle = self.obstacle or self._add(fd, status)

    def _add(self, fd: int, status: os.stat_result) -> Obstacle | None:
        name = os.readlink(f"/proc/self/fd/{fd}")
        flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        is_nameless = status.st_nlink == 0
        if name in _HARMLESS_DEVICES or stat.S_ISDIR(status.st_mode):
            return None
        if stat.S_ISCHR(status.st_mode):
            return Obstacle(kind="runtime", event=f"{name} was open")
        if (
            not stat.S_ISREG(status.st_mode)
            or name.startswith(f"/proc/{os.readlink('/proc/self')}/")
            or "\nlock:" in Path(f"/proc/self/fdinfo/{fd}").read_text()
            # A file that is both read and written is a database, as a rule.
            or (status.st_size > _MAX_BYTES if is_nameless else flags & os.O_ACCMODE == os.O_RDWR)
        ):
            return Obstacle(kind="resource", event=f"{name} was open")
        offset = os.lseek(fd, 0, os.SEEK_CUR)
        content = Path(f"/proc/self/fd/{fd}").read_bytes() if is_nameless else None
        file = _File(fds=[], flags=flags, offset=offset, content=content)
        self._files.setdefault((_identity(status), flags, offset), file).fds.append(fd)
        return None

    def make_private(self) -> None:
        for file in self._files.values():
            with contextlib.ExitStack() as stack:
                source = file.fds[0]
                if file.content is not None:
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    copy.write(file.content)
                    copy.flush()
                    source = copy.fileno()
                opened = os.open(f"/proc/self/fd/{source}", file.flags)
                stack.callback(os.close, opened)
                os.lseek(opened, file.offset, os.SEEK_SET)
                replace(file.fds, opened)
