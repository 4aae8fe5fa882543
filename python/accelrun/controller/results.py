"""Shows pytest the collector's list and each test's verdict, and knows which are still to come."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import pytest

from accelrun import _pytest_compat as compat
from accelrun.controller.replay import Replayer, amend
from accelrun.controller.shard import Sharding
from accelrun.protocol import Cancelled, Shard, Span, SuiteCollected, Verdict, on_the_wire
from accelrun.shared.payloads import Event, Listing, Location, read_events
from accelrun.shared.reports import location_from, made_up_events, reports_in


class Results:
    def __init__(self, session: pytest.Session, folder: Path, sharding: Sharding | None) -> None:
        self.has_collected = False
        self.ids: list[str] = []
        self._session = session
        self._folder = folder
        self._sharding = sharding
        self._shard = Shard(own=[])
        self._replayer = Replayer(session.config)
        self._awaited: Counter[str] = Counter()
        self._locations: dict[str, tuple[str, Location]] = {}

    def set_shard(self, shard: Shard) -> None:
        """It comes before the list that it is a part of."""
        self._shard = shard

    def show_collected(self, message: SuiteCollected) -> None:
        listing = Listing.read(self._folder, message.worker, message.reports)
        ids, others = listing.ids, list[str]()
        if self._sharding is not None:
            ids, others = self._sharding.select(ids, self._shard)
        self.has_collected, self.ids = True, ids
        self._awaited = Counter(map(on_the_wire, ids))
        self._locations = listing.locations
        self._session.testscollected = message.tests
        self._replayer.play(self._replayer.load(listing.events))
        compat.remember_for_new_first(self._session, ids)
        if (reporter := compat.terminal(self._session.config)) is not None:
            deselected = listing.deselected + others
            compat.show_collected(reporter, message.tests, deselected, listing.lines)

    def show_verdict(self, verdict: Verdict) -> None:
        self._awaited[verdict.id] -= 1
        events = self._made_up(verdict) if verdict.reports is None else self._read(*verdict.reports)
        amend(events, verdict)
        self._replayer.play(events)

    def show_late_reports(self, worker: int, reports: Span) -> None:
        events = self._read(worker, reports)
        self._replayer.play(e for e in events if e[0] == "report" and e[1].failed)

    def note_cancelled(self, test: Cancelled) -> None:
        """It has no verdict, so only a JUnit file hears of it: a CI service shows nothing else."""
        events = made_up_events(test.id, location_from(test.id), "failed", test.text)
        _, error, teardown = reports_in(events)
        error.when = "setup"
        compat.add_to_junit(self._session.config, [error, teardown])

    def fail_awaited(self, cause: str) -> None:
        for nodeid in list(self._awaited.elements()):
            self.show_verdict(Verdict(id=nodeid, fail=f"this test has no verdict: {cause}"))

    def _read(self, worker: int, span: Span) -> list[Event]:
        return self._replayer.load(read_events(self._folder, worker, span))

    def _made_up(self, verdict: Verdict) -> list[Event]:
        guess = location_from(verdict.id)
        path, location = self._locations.get(verdict.id, (guess[0], guess))
        if verdict.skip is None:
            return made_up_events(verdict.id, location, "passed", None)
        cause = (path, (location[1] or 0) + 1, f"Skipped: {verdict.skip}")
        return made_up_events(verdict.id, location, "skipped", cause)
