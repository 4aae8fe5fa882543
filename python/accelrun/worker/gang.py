"""Makes the ranks of a gang. Their parent, the *leader*, stays to report how each has ended."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import socket
import sys
from collections.abc import Iterable
from time import monotonic
from typing import NoReturn

from accelrun import protocol
from accelrun.shared import stacks
from accelrun.worker.snapshot.standby import fork

_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID")


def mpi_rank() -> int:
    """This process's rank. Asking MPI itself would start it before the suite can say how."""
    for name in _MPI_RANKS:
        if name in os.environ:
            return int(os.environ[name])
    sys.exit(f"accelrun: mpiexec has set none of {', '.join(_MPI_RANKS)}")


def become_rank(lead: protocol.Lead, channel: int) -> None:
    """Forks the ranks. Returns in each of them, with `channel` as a connection of its own."""
    own = split(lead.socket, lead.ranks)
    os.dup2(own, channel, inheritable=False)
    os.close(own)


def split(path: str, ranks: Iterable[int]) -> int:
    """Forks the ranks. Returns in each of them, with its connection to the binary."""
    links: dict[int, socket.socket] = {}
    for rank in ranks:
        link = _connect(path)
        link.sendall(protocol.encode(protocol.Joined(rank=rank)))
        if (pid := fork()) == 0:
            for other in links.values():
                other.close()
            return link.detach()
        links[pid] = link
    _lead(links)


def _connect(path: str) -> socket.socket:
    """Connects through the folder's descriptor, since a socket's path may have only 107 bytes."""
    folder, name = os.path.split(path)
    link, fd = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
    link.settimeout(None)
    link.connect(f"/proc/self/fd/{fd}/{name}")
    os.close(fd)
    return link


def _lead(links: dict[int, socket.socket]) -> NoReturn:
    try:
        # The keeper takes the stacks of the topmost processes that have this handler.
        faulthandler.unregister(stacks.SIGNAL)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGINT])
        for _ in links:
            pid, status = os.wait()
            exited = protocol.RankExited(status=os.waitstatus_to_exitcode(status), at=monotonic())
            with contextlib.suppress(OSError):
                links[pid].sendall(protocol.encode(exited))
        # The binary closes the sockets once every rank of the gang has ended.
        with contextlib.suppress(OSError):
            while next(iter(links.values())).recv(1 << 16):
                pass
        os._exit(0)
    finally:
        os._exit(1)
