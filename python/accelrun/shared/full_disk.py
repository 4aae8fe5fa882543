"""Reports a full temporary folder in one line, as the binary does."""

from __future__ import annotations

import errno
import os
import tempfile

from accelrun.shared.binary import BinaryError


def is_cause_of(error: BaseException | None) -> bool:
    """Whether a full temporary folder explains the error.

    An error in writing names no file, and pytest hides the cause if it cannot make a folder.
    """
    if not isinstance(error, OSError):
        return False
    room = os.statvfs(tempfile.gettempdir())
    has_no_files_left = room.f_files > 0 and room.f_favail == 0
    is_there = error.filename is None or str(error.filename).startswith(tempfile.gettempdir())
    return is_there and (error.errno == errno.ENOSPC or has_no_files_left)


def error() -> BinaryError:
    message = f'no space is left in "{tempfile.gettempdir()}"'
    return BinaryError(message, "make room, or set TMPDIR to a larger folder")
