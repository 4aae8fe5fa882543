"""The process that holds a snapshot, and the way from there to a worker under a keeper.

    template ─fork─▶ candidate ─fork─▶ standby ─fork─▶ keeper ─fork─▶ worker

A candidate waits until its template either drops it for a later one, or keeps it. Then it forks
once more and exits, while the template's keeper lets orphans pass: so the standby becomes the
binary's child, and outlives the template.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import traceback
import warnings
from collections.abc import Iterable
from typing import NoReturn

from accelrun._record import Record
from accelrun.protocol import Fork
from accelrun.shared.channel import Channel
from accelrun.worker.snapshot import descriptors
from accelrun.worker.snapshot.descriptors import Inherited, OpenFiles
from accelrun.worker.snapshot.native import LeaseEntry

_PR_SET_CHILD_SUBREAPER = 36
_OPEN_GATE, _CLOSE_GATE = b"\1", b"\0"
#: A request has two descriptors of the lease, the keeper's socket, and the worker's channel, stdout
#: and stderr.
_REQUEST_FDS = 6


class ForkStart(Record):
    """What a new worker has, as it returns into its template's code."""

    fork: Fork
    #: The signal mask to restore once the worker is ready for signals.
    signal_mask: Iterable[int]


def fork() -> int:
    with warnings.catch_warnings():
        # Python warns of other threads, which the template looks for by itself.
        warnings.simplefilter("ignore")
        return os.fork()


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):  # A suite may ignore SIGCHLD.
        os.waitpid(pid, 0)


class Standby:
    def __init__(self, gate: int, binary: Channel) -> None:
        self._binary = binary
        self._inherited = Inherited(binary.fileno())
        self._gate = socket.socket(fileno=gate)
        self._requests = socket.socket(fileno=socket.recv_fds(self._gate, 1, 1)[1][0])
        self._gate.set_inheritable(False)
        self._requests.set_inheritable(False)
        self.lease_entry = LeaseEntry()
        #: The candidate's process id, and the template's end of the socket to it.
        self._candidate: tuple[int, socket.socket] | None = None

    @property
    def candidate(self) -> int | None:
        return None if self._candidate is None else self._candidate[0]

    def open_files(self) -> OpenFiles:
        own = [*self._inherited.fds, self._requests.fileno()]
        own += [] if self._candidate is None else [self._candidate[1].fileno()]
        return OpenFiles(self._inherited.streams, own)

    def fork(self, files: OpenFiles) -> ForkStart | tuple[int, socket.socket]:
        """Forks a candidate. Returns it in the template, and later a `ForkStart` in each worker."""
        ours, theirs = socket.socketpair()
        for end in (ours, theirs, self._gate, self._requests):
            end.settimeout(None)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pid = None
        try:
            pid = fork()
        finally:
            (ours if pid == 0 else theirs).close()
            if pid != 0:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if pid:
            return pid, ours
        try:
            self._leave_template(theirs, files)
            return ForkStart(fork=self._serve(files), signal_mask=mask)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def keep(self, candidate: tuple[int, socket.socket] | None) -> None:
        """Keeps this candidate, and drops the one that was kept before."""
        if self._candidate is not None:
            self.drop(self._candidate)
        self._candidate = candidate

    @staticmethod
    def drop(candidate: tuple[int, socket.socket]) -> None:
        pid, link = candidate
        os.kill(pid, signal.SIGKILL)
        link.close()
        _reap(pid)

    def release(self) -> int | None:
        """Makes the candidate the standby, and gives its process id."""
        answer = b""
        with self._gate, self._requests, contextlib.suppress(OSError):
            if self._candidate is not None:
                (pid, link), self._candidate = self._candidate, None
                with link:
                    self._move_gate(_OPEN_GATE)
                    with contextlib.suppress(OSError):
                        link.sendall(b"!")
                        answer = link.recv(16)
                    _reap(pid)
                    self._move_gate(_CLOSE_GATE)
        return int(answer) if answer else None

    def _move_gate(self, position: bytes) -> None:
        self._gate.sendall(position)
        self._gate.recv(1)

    def _leave_template(self, link: socket.socket, files: OpenFiles) -> None:
        """Returns in the standby, which has let go of the template's lease, channel and output."""
        if self._candidate is not None:
            self._candidate[1].close()
        if not link.recv(1) or fork():
            os._exit(0)
        os.setpgid(0, 0)
        self.lease_entry.clear()
        channel, gate = self._binary.fileno(), self._gate.detach()
        nothing = os.open(os.devnull, os.O_RDWR)
        descriptors.replace([channel, *files.streams[0], *files.streams[1]], nothing)
        for fd in {nothing, gate, *self._inherited.fds} - {channel}:
            with contextlib.suppress(OSError):
                os.close(fd)
        with link:
            link.sendall(str(os.getpid()).encode())

    def _serve(self, files: OpenFiles) -> Fork:
        """Forks for each of the binary's requests. Returns only in the workers."""
        while fds := socket.recv_fds(self._requests, 1, _REQUEST_FDS)[1]:
            if fork() == 0:
                self._requests.close()
                return self._split(fds, files)
            for fd in fds:
                os.close(fd)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        os._exit(0)

    def _split(self, fds: list[int], files: OpenFiles) -> Fork:
        """Forks once more, and returns in the worker. The parent becomes its keeper."""
        locks, lease, control, channel, stdout, stderr = fds
        descriptors.replace([self._binary.fileno()], channel)
        os.close(channel)
        self._binary.forget_input()
        order = self._binary.expect(Fork)
        os.setpgid(0, 0)
        # The worker's orphans must come here from its first moment.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        if worker := fork():
            _become_keeper(order, worker, [locks, lease, control, stdout, stderr])
        os.setpgid(0, 0)
        for streams, pipe in zip(files.streams, (stdout, stderr), strict=True):
            descriptors.replace(streams, pipe)
        for fd in (control, stdout, stderr):
            os.close(fd)
        return order


def _become_keeper(fork: Fork, worker: int, fds: list[int]) -> NoReturn:
    with contextlib.suppress(OSError):  # The worker does the same, and may have ended since.
        os.setpgid(worker, worker)
    numbers = [*fork.descriptors, 1, 2]
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for fd in fds]
    for fd in fds:
        os.close(fd)
    for fd, number in zip(moved, numbers, strict=True):
        os.dup2(fd, number)
    env = os.environ.copy()
    fork.env.apply(env)
    program, *arguments = fork.keeper
    os.execve(program, ["accelrun", *arguments, str(worker)], env)
