"""Runs each test that the binary names, and tells it how the attempt went."""

from __future__ import annotations

from collections.abc import Iterable
from time import perf_counter

import pytest

from accelrun import _pytest_compat as compat
from accelrun import protocol
from accelrun.fixture import LEASE
from accelrun.shared.channel import Channel
from accelrun.shared.frameworks import Frameworks
from accelrun.shared.mask import Mask
from accelrun.shared.payloads import Location
from accelrun.shared.reports import location_from, made_up_events
from accelrun.worker.recorder import Recorder, describe
from accelrun.worker.sequence import ItemSequence

_ABSENT = (
    "{nodeid} was collected at the start, but a worker that sees {devices} has no test of that id. "
    "Ids must be the same in every process: give `ids=` to parameters that are random, or whose "
    "id holds a time, a path, a process id or an address."
)


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        items: Iterable[pytest.Item],
        binary: Channel,
        recorder: Recorder,
        lease: protocol.Leased,
        mask: Mask,
        pid: int,
    ) -> None:
        self._session = session
        self._binary = binary
        self._recorder = recorder
        self._lease = lease
        self._mask = mask
        self._sequence = ItemSequence(items, binary, recorder, pid)
        self._frameworks = Frameworks()

    def run_until_retired(self) -> None:
        undo = compat.choose_nextitem_late(self._session.config, self._sequence.choose_nextitem)
        while isinstance(message := self._binary.receive(), protocol.RunTest):
            self._attempt(message)
        if not isinstance(message, protocol.Retire):
            raise protocol.unexpected(message, "RunTest or Retire")
        undo()
        self._sequence.tear_down(keep_for=None)

    def check_mask(self, by: str) -> None:
        if (warning := self._mask.changed(by)) is not None:
            self._binary.send(protocol.Warn(text=warning))

    def _attempt(self, message: protocol.RunTest) -> None:
        nodeid, item = message.test[0], self._sequence.find(message.test)
        began, context_was_healthy = perf_counter(), self._frameworks.context_is_healthy
        if item is None:
            self._record_absence(nodeid)
        else:
            self._run(item, message.roles)
        if (fault := self._frameworks.check_context()) is not None:
            self._recorder.errors += describe(fault)
        self.check_mask(nodeid)
        self._pass_on_stop()
        outcome, failures, skips = self._recorder.outcome()
        finished = protocol.Finished(
            outcome=outcome,
            failures=failures,
            skips=skips,
            absent=item is None,
            seconds=perf_counter() - began,
            errors=self._recorder.errors,
            context_was_healthy=context_was_healthy,
            peak_mib=self._frameworks.peak_mib(),
            # This empties the recorder, so it comes last.
            reports=self._recorder.write_to_spool(),
        )
        self._binary.send(finished)

    def _run(self, item: pytest.Item, roles: dict[str, protocol.Role]) -> None:
        self._sequence.make_way_for(item)
        lease = self._lease
        self._session.config.stash[LEASE] = protocol.Leased(
            devices=lease.devices,
            ports=lease.ports,
            variant=lease.variant,
            own=lease.own,
            roles=roles,
        )
        self._sequence.run(item)
        if not self._recorder.has_verdict():
            self._record_failure(item.nodeid, item.location, "the test ended with no verdict")

    def _pass_on_stop(self) -> None:
        """A plugin that stops this worker's session means the whole run."""
        session = self._session
        if cause := session.shouldfail or session.shouldstop:
            kind: protocol.AbortKind = "should_fail" if session.shouldfail else "should_stop"
            self._binary.send(protocol.Abort(kind=kind, text=str(cause), code=None))

    def _record_absence(self, nodeid: str) -> None:
        location = location_from(nodeid)
        for report in self._recorder.uncollected:
            if nodeid.startswith((f"{report.nodeid}::", f"{report.nodeid}/")):
                cause = report.longrepr if report.skipped else str(report.longrepr)
                self._recorder.extend(made_up_events(nodeid, location, report.outcome, cause))
                return
        devices = ", ".join(self._lease.devices) or "no device"
        self._record_failure(nodeid, location, _ABSENT.format(nodeid=nodeid, devices=devices))

    def _record_failure(self, nodeid: str, location: Location, text: str) -> None:
        self._recorder.forget()
        self._recorder.extend(made_up_events(nodeid, location, "failed", text))
