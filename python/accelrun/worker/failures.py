"""Notes the exceptions of the running test, by which the binary tells one failure from another."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from os import getpid
from pathlib import Path
from time import monotonic
from traceback import walk_tb

import pytest

from accelrun.protocol import Failing, Failure, RankFailed
from accelrun.shared import full_disk
from accelrun.shared.channel import Channel
from accelrun.shared.reports import failure_headline, failures_among, headline
from accelrun.shared.spool import text_of
from accelrun.worker.shared_fixtures import SharedFixtures

#: How much to keep of each end of a long text. A fault's words stand near one of the ends.
_TEXT_ENDS = 4000
_MAX_ERRORS = 50


def ends_of(text: str) -> str:
    if len(text) <= 2 * _TEXT_ENDS:
        return text
    return f"{text[:_TEXT_ENDS]}\n{text[-_TEXT_ENDS:]}"


def describe(error: BaseException) -> Iterator[str]:
    """`module.Type: message` for an exception, and for those behind and inside it."""
    found, seen = [error], {id(error)}
    for one in found:
        yield f"{type(one).__module__}.{type(one).__name__}: {ends_of(text_of(one))}"
        members = getattr(one, "exceptions", ())
        for other in [one.__cause__, one.__context__, *(members if type(members) is tuple else ())]:
            if isinstance(other, BaseException) and id(other) not in seen:
                seen.add(id(other))
                found.append(other)


def _failure(report: pytest.TestReport, error: BaseException | None, file: Path) -> Failure:
    """Locates a failure by where it was raised, and by the last line of the test's own file."""
    place = str(report.when)
    if error is not None:
        lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        own = [line for name, line in lines if name == str(file)]
        place = f"{place} {type(error).__name__} {lines[-1:]} {own[-1:]}"
    message = failure_headline(report, error)
    return Failure(place=place, message=message, in_shared_teardown=False)


class Failures:
    def __init__(self, binary: Channel, shared: SharedFixtures, pid: int, is_rank: bool) -> None:
        self._binary = binary
        self._shared = shared
        self._pid = pid
        self._is_rank = is_rank
        #: Each report with its failure and exceptions. Plugins may yet turn it into an expected
        #: failure, or into a rerun.
        self._noted: list[tuple[pytest.TestReport, Failure, list[str]]] = []
        self._foreign: pytest.TestReport | None = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo and call.excinfo.value
        is_plain_skip = isinstance(error, pytest.skip.Exception) and not error.__context__
        if error is not None and not is_plain_skip and len(self._noted) < _MAX_ERRORS:
            failure = _failure(report, error, item.path)
            self._noted.append((report, failure, [*describe(error)]))
            # A conftest may end the process as soon as it sees this report.
            if report.failed and getpid() == self._pid:
                self._binary.send(Failing(failure=failure, text=ends_of(report.longreprtext)))
        if error is not None and report.when == "teardown":
            names = self._shared.names_behind(error)
            if names and names.isdisjoint(getattr(item, "fixturenames", ())):
                self._foreign = report
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Reports a rank's failure at once, since its teardown may wait for the other ranks."""
        if self._is_rank and failures_among([report]) and getpid() == self._pid:
            at, known = monotonic(), (failure for r, failure, _ in self._noted if r is report)
            sections = [f"----- {title} -----\n{ends_of(text)}" for title, text in report.sections]
            text = "\n".join([ends_of(report.longreprtext), *sections])
            failure = next(known, None) or _failure(report, None, Path())
            self._binary.send(RankFailed(failing=Failing(failure=failure, text=text), at=at))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        """True keeps pytest from printing a traceback. The binary says that the disk is full."""
        if is_full := full_disk.is_cause_of(excinfo.value):
            text = headline(excinfo.value)
            failure = Failure(place=text, message=text, in_shared_teardown=False)
            self._binary.send(Failing(failure=failure, text=text))
        return is_full

    def take_foreign(self) -> pytest.TestReport | None:
        """The last teardown's report, if it failed in a fixture that only other tests use."""
        report, self._foreign = self._foreign, None
        return report

    def take(
        self, reports: list[pytest.TestReport], ended_shared_fixtures: bool
    ) -> tuple[list[str], Failure | None]:
        """The exceptions of the attempt that gave `reports`, and its first failure."""
        noted, self._noted = self._noted, []
        errors = [text for r, _, texts in noted if str(r.outcome) != "rerun" for text in texts]
        known = {id(report): failure for report, failure, _ in noted}
        if not (failed := failures_among(reports)):
            return errors, None
        first = known.get(id(failed[0])) or _failure(failed[0], None, Path())
        return errors, Failure(
            place=first.place,
            message=first.message,
            in_shared_teardown=failed[-1].when == "teardown" and ended_shared_fixtures,
        )
