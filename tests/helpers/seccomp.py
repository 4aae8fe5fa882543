"""Runs a command under a kernel that gives a fixed answer to some calls, and does not make them.

Usage: seccomp.py RULE COMMAND...
"""

import ctypes
import errno
import fcntl
import os
import platform
import signal
import struct
import sys

CALLS = {
    "x86_64": {"fcntl": 72, "kill": 62, "prctl": 157, "pidfd_send_signal": 424},
    "aarch64": {"fcntl": 25, "kill": 129, "prctl": 167, "pidfd_send_signal": 424},
}
_PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
#: The call, which of its arguments, that one's value, and the error, where 0 is success.
RULES = {
    "no-locks": [
        ("fcntl", 1, command, errno.EINVAL) for command in (fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK)
    ],
    "no-subreaper": [("prctl", 0, _PR_SET_CHILD_SUBREAPER, errno.EINVAL)],
    # So a process that ignores SIGTERM is as hard to end as one that is stuck in a driver.
    "no-sigkill": [(call, 1, signal.SIGKILL, 0) for call in ("kill", "pidfd_send_signal")],
}
_LOAD, _SKIP_UNLESS, _RETURN = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x00050000, 0x7FFF0000


def install(rules):
    steps = []
    for call, argument, value, error in rules:
        steps += [
            (_LOAD, 0, 0, 0),
            (_SKIP_UNLESS, 0, 3, CALLS[platform.machine()][call]),
            (_LOAD, 0, 0, 16 + 8 * argument),
            (_SKIP_UNLESS, 0, 1, value),
            (_RETURN, 0, 0, _FAIL | error),
        ]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    libc = ctypes.CDLL(None, use_errno=True)
    for call in [(_PR_SET_NO_NEW_PRIVS, 1, 0), (_PR_SET_SECCOMP, 2, ctypes.addressof(program))]:
        if libc.prctl(*map(ctypes.c_ulong, (*call, 0, 0))):
            sys.exit(f"cannot install the filter: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    install(RULES[sys.argv[1]])
    os.execvp(sys.argv[2], sys.argv[2:])
