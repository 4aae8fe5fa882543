"""Times each shared fixture apart from the test that happens to set it up or tear it down."""

from __future__ import annotations

from collections.abc import Generator
from os import getpid
from time import perf_counter

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import FixtureKey, FixturePhase, FixtureTime
from accelrun.shared.channel import Channel
from accelrun.shared.fixture_keys import is_shared, key_of


class FixtureTimes:
    def __init__(self, binary: Channel, pid: int) -> None:
        self._binary = binary
        self._pid = pid
        #: The seconds reported so far. One fixture's set-up or teardown may contain another's.
        self._reported = 0.0

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        item = compat.item_of(request)
        if not is_shared(fixturedef, item):
            return (yield)
        key, began = key_of(fixturedef, item), [self._clock()]
        # Finalizers run in reverse, so these two enclose the fixture's own.
        fixturedef.addfinalizer(lambda: self._report(key, "teardown", began[-1]))
        phase: FixturePhase = "failed_setup"
        finalizers = compat.count_finalizers(fixturedef)
        try:
            value = yield
            phase = "setup"
            return value
        finally:
            self._report(key, phase, began[0], compat.count_finalizers(fixturedef) > finalizers)
            fixturedef.addfinalizer(lambda: began.append(self._clock()))

    def _clock(self) -> float:
        """A clock that leaves out the time which has been reported, so that none counts twice."""
        return perf_counter() - self._reported

    def _report(
        self, key: FixtureKey, phase: FixturePhase, began: float, has_teardown: bool = False
    ) -> None:
        seconds = max(0.0, self._clock() - began)
        self._reported += seconds
        # A test's forked child does not speak for the worker.
        if getpid() == self._pid:
            self._binary.send(
                FixtureTime(key=key, phase=phase, seconds=seconds, has_teardown=has_teardown)
            )
