"""Shows pytest the collector's list and each test's verdict, and knows which are still to come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pytest

from accelrun import _pytest_compat as compat
from accelrun.controller.playback import Player, amend, mark_failure
from accelrun.controller.shard import Sharding
from accelrun.protocol import (
    Attempt,
    Cancelled,
    Shard,
    Span,
    SuiteCollected,
    Verdict,
    WorkerLateReports,
    on_the_wire,
)
from accelrun.shared.payloads import Event, Listing, Location, read_events
from accelrun.shared.reports import failure_message, location_from, made_up_events, reports_in
from accelrun.shared.teardowns import ShownTeardowns


class Results:
    def __init__(self, session: pytest.Session, folder: Path, sharding: Sharding | None) -> None:
        self.has_collected = False
        self.ids: list[str] = []
        #: Tests that failed only by an error which another test had shown already.
        self.cleared: set[str] = set()
        self._teardowns = ShownTeardowns()
        self._session = session
        self._folder = folder
        self._sharding = sharding
        self._shard = Shard(own=[])
        self._player = Player(session.config)
        self._awaited: Counter[str] = Counter()
        self._locations: dict[str, tuple[str, Location]] = {}

    def set_shard(self, shard: Shard) -> None:
        """Takes the shard's indices, which arrive before the list that they refer to."""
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
        self._player.play(self._player.load(listing.events))
        compat.remember_for_new_first(self._session, ids)
        if (reporter := compat.terminal(self._session.config)) is not None:
            deselected = listing.deselected + others
            compat.show_collected(reporter, message.tests, deselected, listing.lines)

    def show_verdict(self, verdict: Verdict) -> None:
        self._awaited[verdict.id] -= 1
        events = self._events_of(verdict, verdict.skip)
        amend(events, verdict)
        reports = reports_in(events)
        if self._teardowns.drop_repeat(reports[-1]) and not any(r.failed for r in reports):
            self.cleared.add(verdict.id)
        if verdict.retried:
            # A JUnit file takes nothing more for a test once that has been torn down.
            last = reports_in(events)[-1]
            end = events.index(("report", last))
            self._player.play(events[:end])
            self._add_retries(verdict.retried, last, any(r.failed for r in reports_in(events)))
            del events[:end]
        self._player.play(events)

    def _add_retries(
        self, attempts: Sequence[Attempt], last: pytest.TestReport, has_failed: bool
    ) -> None:
        """Adds failed attempts to the JUnit file in Surefire's format, which CI services read."""
        tag = "rerunFailure" if has_failed else "flakyFailure"
        for attempt in attempts:
            failed = self.failures_of(attempt)
            text = "\n".join(report.longreprtext for report in failed)
            message = failure_message(failed[0]) if failed else ""
            compat.add_to_junit_case(self._session.config, last, tag, message, text)

    def failures_of(self, attempt: Attempt) -> list[pytest.TestReport]:
        return mark_failure(self._events_of(attempt), attempt)

    def show_late_reports(self, late: WorkerLateReports) -> None:
        reports = reports_in(self._read(late.worker, late.reports, late.rank))
        if late.replaces is None:
            reports = [r for r in reports if r.failed and not self._teardowns.drop_repeat(r)]
        else:
            compat.retract_verdict(self._session.config, late.replaces)
        self._player.play(("report", report) for report in reports)

    def note_cancelled(self, test: Cancelled) -> None:
        """Adds a cancelled test to the JUnit file, which is all that a CI service shows."""
        events = made_up_events(test.id, location_from(test.id), "failed", test.text)
        _, error, teardown = reports_in(events)
        error.when = "setup"
        compat.add_to_junit(self._session.config, [error, teardown])

    def fail_awaited(self, cause: str) -> None:
        for nodeid in list(self._awaited.elements()):
            self.show_verdict(Verdict(id=nodeid, fail=f"this test has no verdict: {cause}"))

    def _read(self, worker: int, span: Span, rank: int | None) -> list[Event]:
        return self._player.load(read_events(self._folder, worker, span, rank))

    def _events_of(self, attempt: Attempt, skip: str | None = None) -> list[Event]:
        if attempt.reports is not None:
            return self._read(*attempt.reports, attempt.rank)
        guess = location_from(attempt.id)
        path, location = self._locations.get(attempt.id, (guess[0], guess))
        if skip is None:
            return made_up_events(attempt.id, location, "passed", None)
        cause = (path, (location[1] or 0) + 1, f"Skipped: {skip}")
        return made_up_events(attempt.id, location, "skipped", cause)
