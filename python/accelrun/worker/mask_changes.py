"""Detects a test that has left its worker with other devices than those of its lease."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable

import pytest

from accelrun.shared import frameworks
from accelrun.worker import audit

#: Tests replace `os.environ` with a plain dictionary, which no child process sees.
_environ = os.environb


class MaskChanges:
    """Watches the mask. A shared fixture may set one for its tests, until its teardown."""

    def __init__(self, variables: Iterable[str]) -> None:
        self._variables = [os.fsencode(name) for name in variables]
        self._expected = self._mask()
        self._has_ended_fixture = False
        #: The mask was set to another value, at a time when no runtime had read it yet.
        self._was_changed_early = False
        audit.listen({"os.putenv": self._write})

    def _mask(self) -> dict[bytes, bytes | None]:
        return {name: _environ.get(name) for name in self._variables}

    def _write(self, name: bytes, value: bytes) -> None:
        if self._expected.get(name, value) != value:
            self._was_changed_early |= frameworks.started_runtime() is None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        before, was_changed_early = self._mask(), self._was_changed_early
        value = yield
        if self._mask() != before:
            self._expected, self._was_changed_early = self._mask(), was_changed_early
            request.addfinalizer(self._end_fixture)
        return value

    def _end_fixture(self) -> None:
        self._has_ended_fixture = True

    def must_replace_worker(self) -> bool:
        """Call after each test. A runtime keeps the mask that it started under."""
        was_changed_early, self._was_changed_early = self._was_changed_early, False
        may_be_kept = was_changed_early and frameworks.started_runtime() is not None
        return may_be_kept or self._has_ended_fixture or self._mask() != self._expected
