"""A command on a terminal of its own, at which a test can type."""

import os
import select

from lab import DEADLINE


class Terminal:
    def __init__(self, lab, *command, **options):
        self._ours, theirs = os.openpty()
        attach = 'exec setsid --ctty --wait "$@" >&0 2>&0'
        self._job = lab.start("sh", "-c", attach, "sh", *command, stdin=theirs, **options)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._ours)

    def read_until(self, text):
        """Gives all that was shown up to then."""
        shown = ""
        while text not in shown:
            piece = self._read()
            assert piece, shown
            shown += piece
        return shown

    def type(self, text):
        os.write(self._ours, text.encode())

    def wait(self):
        while self._read():
            pass
        return self._job.wait().code

    def _read(self):
        assert select.select([self._ours], [], [], DEADLINE)[0], "nothing more was shown"
        try:
            return os.read(self._ours, 1 << 16).decode(errors="replace")
        except OSError:
            return ""
