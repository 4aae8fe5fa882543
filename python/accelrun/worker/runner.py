"""Runs each test that the binary names, and tells it how the attempt went."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from time import perf_counter

import pytest

from accelrun import _pytest_compat as compat
from accelrun import protocol
from accelrun.commands.items import CommandItem
from accelrun.fixture import LEASE
from accelrun.shared.channel import Channel
from accelrun.shared.frameworks import Frameworks
from accelrun.shared.payloads import Location
from accelrun.shared.reports import error_lines, headline, location_from, made_up_events
from accelrun.worker.cases import Cases
from accelrun.worker.failures import Failures, describe, ends_of
from accelrun.worker.fixture_times import FixtureTimes
from accelrun.worker.mask_changes import MaskChanges
from accelrun.worker.recorder import Recorder
from accelrun.worker.sequence import ItemSequence
from accelrun.worker.shared_fixtures import SharedFixtures

_ABSENT = (
    "{nodeid} was collected at the start, but a worker that sees {devices} has no test of that id. "
    "Ids must be the same in every process: give `ids=` to parameters that are random, or whose "
    "id holds a time, a path, a process id or an address. Nor may a function's cases depend on "
    "its marker's number of ranks."
)


def _captured(reports: list[pytest.TestReport], item: pytest.Item | None) -> str:
    """A test's captured output. The last report has that of every phase, the children's too."""
    texts = [text for report in reports[-1:] for _, text in report.sections]
    return "\n".join(map(ends_of, [item.output] if isinstance(item, CommandItem) else texts))


class Runner:
    def __init__(
        self,
        session: pytest.Session,
        items: Iterable[pytest.Item],
        cases: Cases,
        binary: Channel,
        recorder: Recorder,
        begin: protocol.Begin,
        report_changes: Callable[[str], None],
        pid: int,
    ) -> None:
        self._session = session
        self._cases = cases
        self._binary = binary
        self._recorder = recorder
        self._lease, self._captured = begin.lease, begin.captured
        self._report_changes = report_changes
        self._shared = SharedFixtures()
        self._failures = Failures(binary, self._shared, pid, is_rank=begin.lease.rank is not None)
        self._sequence = ItemSequence(items, binary, recorder, self._shared, pid)
        self._fixture_times = FixtureTimes(binary, pid)
        self._frameworks = Frameworks()
        self._mask = MaskChanges(begin.suite.masks)

    def run_until_retired(self) -> protocol.Retire:
        for plugin in (self._shared, self._fixture_times, self._failures, self._mask):
            self._session.config.pluginmanager.register(plugin)
        undo = compat.choose_nextitem_late(self._session.config, self._sequence.choose_nextitem)
        while isinstance(message := self._binary.receive(), protocol.RunTest):
            self._attempt(message)
        if not isinstance(message, protocol.Retire):
            raise protocol.unexpected(message, "RunTest or Retire")
        undo()
        self._sequence.tear_down(keep_for=None)
        return message

    def _attempt(self, message: protocol.RunTest) -> None:
        nodeid, item = message.test[0], self._sequence.find(message.test)
        if item is not None and message.cases not in (None, self._cases.checksum(item)):
            item = None
        began, context_was_healthy = perf_counter(), self._frameworks.context_is_healthy
        if item is None:
            self._record_absence(nodeid)
        else:
            self._run(item, message)
        may_hang = self._frameworks.has_started()
        self._pass_on_stop()
        self._report_foreign_error()
        outcome, failures, skips = self._recorder.outcome()
        reports = self._recorder.reports()
        errors, failure = self._failures.take(reports, self._sequence.ended_shared_fixtures())
        if item is None:
            errors += [ends_of(error_lines(report)) for report in reports if report.failed]
        finished = protocol.Finished(
            outcome=outcome,
            failures=failures,
            skips=skips,
            absent=item is None,
            seconds=perf_counter() - began,
            errors=errors,
            context_was_healthy=context_was_healthy,
            failure=failure,
            output="" if outcome == "passed" else _captured(reports, item),
            reruns=sum(str(report.outcome) == "rerun" for report in reports),
            answers=None if may_hang else self._ask_frameworks(nodeid),
            reports=self._recorder.write_to_spool(),
        )
        self._binary.send(finished)
        if may_hang:
            self._binary.send(self._ask_frameworks(nodeid))

    def _ask_frameworks(self, nodeid: str) -> protocol.Answers:
        fault = self._frameworks.check_context()
        self._report_changes(nodeid)
        return protocol.Answers(
            context_fault=None if fault is None else headline(fault),
            errors=[] if fault is None else [*describe(fault)],
            peak_mib=self._frameworks.peak_mib(),
            lost_mask=self._mask.must_replace_worker(),
        )

    def _run(self, item: pytest.Item, message: protocol.RunTest) -> None:
        self._sequence.switch_to(item)
        lease = self._lease
        self._session.config.stash[LEASE] = protocol.Leased(
            devices=lease.devices,
            ports=lease.ports,
            variant=lease.variant,
            own=lease.own,
            roles=message.roles,
            rank=lease.rank,
        )
        if isinstance(item, CommandItem) and message.command is not None:
            item.prepare(message.command, self._captured)
        self._sequence.run(item)
        if not self._recorder.has_verdict():
            self._record_failure(item.nodeid, item.location, "the test ended with no verdict")

    def _report_foreign_error(self) -> None:
        """Reports apart an error in another test's fixture.

        That error must neither hide why this test did not pass, nor be set aside with this attempt.
        """
        foreign, reports = self._failures.take_foreign(), self._recorder.reports()
        if (
            foreign is not None
            and foreign.failed
            and not all(r.passed or r is foreign for r in reports)
        ):
            self._binary.send(protocol.LateReports(reports=self._recorder.split_off(foreign)))

    def _pass_on_stop(self) -> None:
        """Passes on a plugin's wish to stop this session, since it means the whole run."""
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
