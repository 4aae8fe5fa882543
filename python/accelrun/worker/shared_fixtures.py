"""Traces a teardown error to its shared fixture, since which test meets it is chance."""

from __future__ import annotations

from collections.abc import Generator
from traceback import walk_tb

import pytest

from accelrun import _pytest_compat as compat
from accelrun.shared import teardowns


class SharedFixtures:
    def __init__(self) -> None:
        #: Each shared fixture's latest request, by its function's code.
        self._requests: dict[object, pytest.FixtureRequest] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope != "function":
            self._requests[getattr(fixturedef.func, "__code__", None)] = request
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Applies the `xfail` mark of the test that plain pytest would blame for the error."""
        report = yield
        error = call.excinfo.value if call.excinfo and call.when == "teardown" else None
        if error is not None:
            self.name_in(report, error)
        if isinstance(error, Exception) and self._blamed_test(error) not in (None, item):
            if self.is_expected(error):
                report.outcome, report.longrepr = "passed", None
            else:
                report.outcome = "failed"
            vars(report).pop("wasxfail", None)
        return report

    def name_in(self, report: pytest.TestReport, error: BaseException) -> None:
        teardowns.name_fixtures(report, self._behind(error))

    def names_behind(self, error: BaseException) -> set[str | None]:
        return {request.fixturename for request in self._behind(error)}

    def is_expected(self, error: BaseException) -> bool:
        """Whether plain pytest would take this teardown error for an expected failure."""
        blamed = self._blamed_test(error)
        return blamed is not None and compat.xfail_covers(blamed, error)

    def _behind(self, error: BaseException) -> list[pytest.FixtureRequest]:
        codes = (frame.f_code for frame, _ in walk_tb(error.__traceback__))
        return [self._requests[code] for code in codes if code in self._requests]

    def _blamed_test(self, error: BaseException) -> pytest.Item | None:
        """The test that plain pytest would blame: the last in the scope of the failing fixture."""
        for request in self._behind(error):
            for item in reversed(request.session.items):
                if request.node in item.listchain():
                    return item
        return None
