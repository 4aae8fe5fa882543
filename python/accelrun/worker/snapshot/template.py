"""Keeps the last snapshot of a worker's start that is safe to fork, and starts each fork."""

from __future__ import annotations

import contextlib
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from threading import get_ident
from time import monotonic

from accelrun import _internals, protocol
from accelrun.protocol import (
    Begin,
    EnvChange,
    Forked,
    Lead,
    Missed,
    ObstacleKind,
    Settled,
    Snapshot,
    Unforkable,
)
from accelrun.shared import callers
from accelrun.shared.channel import Channel, ChannelClosed
from accelrun.shared.frozen import FrozenImports
from accelrun.worker import gang
from accelrun.worker.snapshot import hazards, native
from accelrun.worker.snapshot.descriptors import OpenFiles
from accelrun.worker.snapshot.imports import ImportWatch
from accelrun.worker.snapshot.own_code import OwnCode
from accelrun.worker.snapshot.standby import ForkStart, Standby
from accelrun.worker.snapshot.watcher import Obstacle
from accelrun.worker.snapshot.watches import Watches

#: A fork takes some milliseconds, so it is made only where it would save each worker this much.
_WORTH_SECONDS = 0.1


class Template:
    def __init__(
        self,
        watched: protocol.Watched,
        standby: Standby,
        binary: Channel,
        frozen: FrozenImports,
        hazard: Callable[[], Obstacle | None],
        on_fork: Callable[[Begin, EnvChange], None],
    ) -> None:
        """`hazard` finds obstacles in pytest's own state, and `on_fork` renews that state."""
        self._binary = binary
        self._hazard = hazard
        self._on_fork = on_fork
        self._standby = standby
        self._thread = get_ident()
        self._is_over = self._is_busy = False
        self._obstacle: Obstacle | None = None
        self._tried_at = monotonic()
        #: When the candidate was forked, and the shared variables that had been read by then.
        self._taken: tuple[float, list[str]] = (0.0, [])
        #: False once test modules have objects, which an isolated test may leave as garbage.
        self.may_freeze = True
        self.own_code = OwnCode()
        self._frozen = frozen
        self._imports = ImportWatch(self._importing, self._imported)
        self._watches = Watches(watched, self, self.own_code)

    def checkpoint(self, after: str | None = None, worth: float = _WORTH_SECONDS) -> None:
        if self._may_act() and monotonic() - self._tried_at >= worth:
            hazard = self._take()
            if self._obstacle is not None:
                self._settle(self._obstacle)
            elif hazard is not None and after is not None:
                self._settle(hazard.after(after))

    def stop_before(self, kind: ObstacleKind, action: str) -> None:
        if self._may_act():
            self._take()
            self._settle(self._obstacle or self._blame(kind, action))
        else:
            self.stop_after(kind, action)

    def stop_after(self, kind: ObstacleKind, action: str) -> None:
        is_own_doing = self._is_busy and get_ident() == self._thread
        if not (self._is_over or is_own_doing or self._obstacle):
            self._obstacle = self._blame(kind, action)

    def give_up(self, unknown: str) -> None:
        """Drops all snapshots, since this private name is not as accelrun knows it."""
        self._binary.send(Unforkable(unknown=unknown))
        if not self._is_over:
            self._standby.keep(None)
            self._settle(None, is_ready=False)

    def finish(self) -> Missed | None:
        """Call once pytest has collected. Gives what the snapshot lacks."""
        if self._may_act():
            hazard = self._take()
            obstacle = self._obstacle or (hazard and hazard.after("collection"))
            self._settle(obstacle, is_ready=obstacle is None)
        self._imports.end()
        obstacle = self._obstacle
        return None if obstacle is None else self._imports.missed(obstacle, self._taken[0])

    @staticmethod
    def _blame(kind: ObstacleKind, action: str) -> Obstacle:
        return Obstacle(kind=kind, event=f"{callers.location()} {action}")

    def _may_act(self) -> bool:
        return not (self._is_over or self._is_busy) and get_ident() == self._thread

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False

    def _importing(self, name: str) -> None:
        if not self._is_over:
            self._watches.calls.importing(name)
        if self._may_act():
            with self._unwatched():
                self._watches.seeds.importing()

    def _imported(self, name: str, is_slow: bool) -> None:
        if (unknown := _internals.unknown_framework(name)) is not None:
            self.give_up(unknown)
        elif self._may_act():
            with self._unwatched():
                self._watches.seeds.imported(name)
            if is_slow:
                if self.may_freeze:
                    self._frozen.freeze()
                self.checkpoint(f"`import {name}`")

    def _take(self) -> Obstacle | None:
        """Forks a new candidate, or gives the reason why not."""
        with self._unwatched():
            try:
                return self._obstacle or self._fork_if_safe()
            except Exception as error:  # It must not reach the code that is being watched.
                return Obstacle(kind="resource", event=f"no snapshot could be taken ({error})")
            finally:
                self._tried_at = monotonic()

    def _fork_if_safe(self) -> Obstacle | None:
        standby, watches = self._standby, self._watches
        hazard = watches.obstacle() or self._hazard()
        hazard = hazard or hazards.before_fork(standby.candidate, watches.environ.asked_for_cuda)
        if hazard is not None:
            return hazard
        files = standby.open_files()
        if files.obstacle is not None:
            return files.obstacle
        made = standby.fork(files)
        if isinstance(made, ForkStart):
            self._start_fork(made, files)
        elif hazard := hazards.after_fork():
            standby.drop(made)
        else:
            standby.keep(made)
            self._taken = monotonic(), watches.variables_read()
        return hazard

    def _settle(self, obstacle: Obstacle | None, is_ready: bool = False) -> None:
        if self._is_over:
            return  # This is a fork.
        self._is_over, self._obstacle = True, obstacle
        self._watches.end()
        pid, (at, read) = self._standby.release(), self._taken
        snapshot = None if pid is None else Snapshot(pid=pid, read=read, age=monotonic() - at)
        self._binary.send(Settled(snapshot=snapshot, is_ready=is_ready))

    def _start_fork(self, start: ForkStart, files: OpenFiles) -> None:
        """Sets a new worker up. An error exits, since the interrupted code could swallow it."""
        try:
            self._is_over = True
            self._watches.end()
            self._imports.end()
            self._binary.send(Forked(keeper=os.getppid()))
            if start.fork.leads_gang:
                gang.become_rank(self._binary.expect(Lead), self._binary.fileno())
            files.make_private()
            before, change = os.environ.copy(), self._watches.environ.unwritten(start.fork.env)
            change.apply(os.environ)
            self._standby.lease_entry.show_own()
            native.resize_pools(before, change.set)
            self._watches.seeds.renew()
            signal.pthread_sigmask(signal.SIG_SETMASK, start.signal_mask)
            begin = self._binary.expect(Begin)
            self._watches.environ.unwritten(begin.rank_env).apply(os.environ)
            self._on_fork(begin, start.fork.env)
        except (ChannelClosed, KeyboardInterrupt):
            os._exit(2)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
