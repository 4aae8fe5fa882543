"""All the watches that follow a template's code as it runs."""

from __future__ import annotations

from accelrun.protocol import Watched
from accelrun.worker.snapshot.calls import CallWatch
from accelrun.worker.snapshot.environ import EnvironWatch
from accelrun.worker.snapshot.native import NativeReads
from accelrun.worker.snapshot.own_code import OwnCode
from accelrun.worker.snapshot.seeds import Seeds
from accelrun.worker.snapshot.watcher import Obstacle, Watcher


class Watches:
    def __init__(self, watched: Watched, watcher: Watcher, own_code: OwnCode) -> None:
        self.environ = EnvironWatch(watched, watcher)
        self.seeds = Seeds(watcher)
        self._native = NativeReads(watched.shared)
        self.calls = CallWatch(watcher, own_code)
        self.environ.begin()

    def obstacle(self) -> Obstacle | None:
        return self.environ.kept_copy() or self.calls.obstacle() or self.seeds.obstacle()

    def variables_read(self) -> list[str]:
        return sorted({*self.environ.read, *self._native.variables()})

    def end(self) -> None:
        for watch in (self.environ, self.calls, self._native, self.seeds):
            watch.end()
