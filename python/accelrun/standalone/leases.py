"""The marker and the fixture where accelrun does not schedule: plain pytest, or a policy."""

from __future__ import annotations

import argparse
from collections.abc import Generator

import pytest

from accelrun import _pytest_compat as compat
from accelrun import protocol
from accelrun.fixture import LEASE
from accelrun.shared.binary import Binary, BinaryError
from accelrun.shared.markers import accel_markers, apply_rules
from accelrun.shared.reports import record_warning

#: Why a test is to be skipped, or cannot be run.
_OBSTACLE = pytest.StashKey[str | BinaryError]()


class Leases:
    """Serves the marker and the fixture. It starts the binary at the first test that needs it."""

    #: Whether this process was given its tests' ranks and their variant.
    is_placed = False

    def __init__(
        self,
        config: pytest.Config,
        option: argparse.Namespace,
        caller: protocol.EnvChange | None = None,
        binary: Binary | None = None,
    ) -> None:
        self._config, self._option, self._caller = config, option, caller
        self._binary: Binary | BinaryError | None = binary
        self._announces = binary is None
        self._checked: dict[str, str | BinaryError | None] = {}

    def binary(self) -> Binary:
        if self._binary is None:
            try:
                self._binary = Binary(self._config, self._option, self._caller)
            except BinaryError as error:
                self._binary = error
        if isinstance(self._binary, BinaryError):
            raise self._binary
        return self._binary

    def apply_rules(self, items: list[pytest.Item]) -> None:
        try:
            apply_rules(items, self.binary().welcome.suite, self.binary())
        except BinaryError as error:
            raise error.for_pytest() from None

    def _check(self, item: pytest.Item) -> str | BinaryError | None:
        """Why the test is to be skipped, or cannot be run."""
        markers = accel_markers(item)
        if not markers:
            return None
        key = protocol.to_json(markers)
        if key not in self._checked:
            try:
                question = protocol.Check(markers=markers, is_placed=self.is_placed)
                self._checked[key] = self.binary().ask(question, protocol.Checked).skip
            except BinaryError as error:
                self._checked[key] = error
        return self._checked[key]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # In a worker of pytest-xdist a usage error would be an internal one; there the test fails.
        if hasattr(self._config, "workerinput"):
            return
        for item in session.items:
            if isinstance(obstacle := self._check(item), BinaryError) and obstacle.usage:
                raise pytest.UsageError(f"accelrun: {item.nodeid}: {obstacle}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Leases outside pytest-timeout's wrapper, since the wait is not the test's time."""
        obstacle = self._check(item)
        if obstacle is None and self.needs_lease(item):
            try:
                self.lease(item)
            except BinaryError as error:
                obstacle = error
        if obstacle is not None:
            item.stash[_OBSTACLE] = obstacle
        try:
            return (yield)
        finally:
            self.release(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        obstacle = item.stash.get(_OBSTACLE, None)
        if isinstance(obstacle, BinaryError):
            pytest.fail(f"accelrun: {obstacle}", pytrace=False)
        if obstacle is not None:
            raise compat.skip_at_item(obstacle)

    def needs_lease(self, item: pytest.Item) -> bool:
        has_roles = any("roles" in mark.kwargs for mark in item.iter_markers("accel"))
        return has_roles or "accel" in getattr(item, "fixturenames", ())

    def lease(self, item: pytest.Item) -> None:
        lease = self.binary().ask(protocol.Lease(markers=accel_markers(item)), protocol.Leased)
        self._config.stash[LEASE] = lease

    def release(self, item: pytest.Item) -> None:
        if LEASE not in self._config.stash:
            return
        del self._config.stash[LEASE]
        for text in self.binary().ask(protocol.Release(), protocol.Released).warnings:
            _warn(self._config, f"{item.nodeid} {text}", item.nodeid)

    def pytest_terminal_summary(self) -> None:
        reporter = compat.terminal(self._config)
        greeted = self._binary if isinstance(self._binary, Binary) else None
        if reporter and greeted and self._announces and greeted.welcome.simulated:
            reporter.write_line(f"accelrun: {greeted.welcome.pool}")


def _warn(config: pytest.Config, text: str, nodeid: str) -> None:
    """Records a warning past the filters, which could turn it into an error or hide it."""
    warning = pytest.PytestWarning(f"accelrun: {text}")
    message = compat.warning_message(warning, pytest.PytestWarning, "accelrun", 0)
    record_warning(config, message, "runtest", nodeid, None)
