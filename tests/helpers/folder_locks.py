"""The kernel's locks on a lock folder, seen and taken with none of accelrun's code."""

import fcntl
import os
import struct

_FLOCK = "hhqqi4x"
_END = 2**63 - 1


def _call(fd, command, kind, start, length):
    asked = struct.pack(_FLOCK, kind, os.SEEK_SET, start, length, 0)
    kind, _, start, length, _ = struct.unpack(_FLOCK, fcntl.fcntl(fd, command, asked))
    return kind, start, length


def take(fd, offset):
    _call(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, offset, 1)


def offsets(folder):
    """Every locked byte. The kernel names any one lock of a range, which splits it in two."""
    found, ranges = set(), [(0, _END)]
    fd = os.open(folder, os.O_DIRECTORY)
    while ranges:
        low, high = ranges.pop()
        kind, start, length = _call(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, low, high - low)
        if kind != fcntl.F_UNLCK:
            found.update(range(start, start + length))
            ranges += [(a, b) for a, b in [(low, start), (start + length, high)] if a < b]
    os.close(fd)
    return found
