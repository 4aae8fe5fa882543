"""The state that differs between workers, which a fork must therefore replace with its own."""

from __future__ import annotations

import os
from os import getpid
from pathlib import Path
from typing import Any

from accelrun.protocol import Begin, DevicesSeen, EnvChange
from accelrun.shared import spool
from accelrun.shared.frozen import FrozenImports
from accelrun.shared.mask import Mask
from accelrun.shared.payloads import WorkerSetup
from accelrun.shared.stacks import Stacks
from accelrun.worker.caps import HeldCaps


class Identity:
    """A worker's own state. Its files and `workerinput` change in place, as others keep them."""

    def __init__(self, begin: Begin) -> None:
        self.workerinput: dict[str, Any] = {}
        self.spool = spool.Writer(begin.spool)
        self.captured = None if begin.captured is None else spool.Writer(begin.captured)
        self._stacks = Stacks(begin.stacks)
        self.mask = Mask(begin.suite.masks)
        self.caps, self.frozen = HeldCaps(), FrozenImports()
        self.is_fork = False
        self._take(begin)

    def _take(self, begin: Begin) -> None:
        self.begin, self.pid = begin, getpid()
        self.caps.hold(begin.caps)
        self.left_out = set(map(Path, begin.leave_out))
        self.take_input(begin.data)

    def take_input(self, data: str) -> None:
        self.setup = WorkerSetup.unpack(data)
        self.workerinput.update(self.setup.workerinput)

    def temp_folder(self) -> str | None:
        """The base of `tmp_path`. pytest wipes it, so each rank has its own inside the gang's."""
        folder, rank = self.setup.basetemp, self.begin.lease.rank
        if folder is None or rank is None:
            return folder
        if not os.path.isdir(os.path.dirname(folder)):
            # This host does not share the controller's folder, and nobody would clear one that it
            # made.
            folder = os.path.join(os.path.dirname(self.begin.spool), os.path.basename(folder))
        os.makedirs(folder, mode=0o700, exist_ok=True)
        return os.path.join(folder, f"rank{rank[0]}")

    def follows_lease(self, seen: DevicesSeen) -> bool:
        """False where the suite has chosen its devices by itself, as it would in any worker."""
        names = ["XLA_FLAGS"] * seen.on_host + self.begin.suite.masks
        given = self.begin.lease.own.set
        return all(os.environ.get(name) == given[name] for name in names if name in given)

    def become_fork(self, begin: Begin, change: EnvChange) -> None:
        self.is_fork = True
        self.caps.replace_template_caps(change)
        self._take(begin)
        self.mask.give(change)
        self.spool.switch_to(begin.spool)
        self._stacks.switch_to(begin.stacks)
        if self.captured is not None and begin.captured is not None:
            self.captured.switch_to(begin.captured)
