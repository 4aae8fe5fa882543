"""The interface to which the watches of a worker's start report what they see."""

from __future__ import annotations

from typing import Protocol

from accelrun._record import Record
from accelrun.protocol import ObstacleKind


class Obstacle(Record):
    kind: ObstacleKind
    #: What happened, as a clause such as "a thread was running".
    event: str
    #: Whether `event` names the code that is to blame.
    has_location: bool = False

    def after(self, step: str) -> Obstacle:
        """Adds the step after which the obstacle was found, unless it names its own location."""
        event = self.event if self.has_location else f"{self.event} after {step}"
        return Obstacle(kind=self.kind, event=event, has_location=True)


class Watcher(Protocol):
    """Each call may return twice: at once, and later in every worker that is forked from there."""

    def checkpoint(self, after: str | None = None) -> None:
        """Marks a good moment for a snapshot. With `after`, a hazard found here is final."""

    def stop_before(self, kind: ObstacleKind, action: str) -> None:
        """The running code is about to do what no snapshot may come after."""

    def stop_after(self, kind: ObstacleKind, action: str) -> None:
        """The running code has already done what no snapshot may come after."""
