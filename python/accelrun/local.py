"""The marker and the fixture where accelrun does not schedule: plain pytest, or a policy."""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from accelrun import needs
from accelrun.binary import Binary, Refusal
from accelrun.fixture import LEASE
from accelrun.front import terminal

_VERDICT = pytest.StashKey[str | Refusal]()


class Local:
    """The binary is started at the first test that needs it."""

    def __init__(
        self,
        config: pytest.Config,
        asked: argparse.Namespace,
        caller: Mapping[str, Any] | None = None,
        binary: Binary | None = None,
    ) -> None:
        self._config, self._asked, self._caller = config, asked, caller
        self._binary: Binary | Refusal | None = binary
        self._announces = binary is None
        self._checked: dict[str, str | Refusal | None] = {}

    def binary(self) -> Binary:
        if self._binary is None:
            try:
                self._binary = Binary(self._config, self._asked, self._caller)
            except Refusal as refusal:
                self._binary = refusal
        if isinstance(self._binary, Refusal):
            raise self._binary
        return self._binary

    def apply_rules(self, items: list[pytest.Item]) -> None:
        try:
            needs.apply_rules(items, self.binary().welcome["suite"], self.binary())
        except Refusal as refusal:
            raise refusal.for_pytest() from None

    def _check(self, item: pytest.Item) -> str | Refusal | None:
        """Why the test is to be skipped, or cannot be run."""
        markers = needs.accel_markers(item)
        if not markers:
            return None
        key = json.dumps(markers)
        if key not in self._checked:
            try:
                self._checked[key] = self.binary().ask("check", markers=markers)["skip"]
            except Refusal as refusal:
                self._checked[key] = refusal
        return self._checked[key]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # In a worker of pytest-xdist a usage error would be an internal one; there the test fails.
        if hasattr(self._config, "workerinput"):
            return
        for item in session.items:
            if isinstance(verdict := self._check(item), Refusal) and verdict.usage:
                raise pytest.UsageError(f"accelrun: {item.nodeid}: {verdict}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Outside pytest-timeout's wrapper, since a wait for a lease is not the test's time."""
        verdict = self._check(item)
        has_roles = any("roles" in mark.kwargs for mark in item.iter_markers("accel"))
        if verdict is None and (has_roles or "accel" in getattr(item, "fixturenames", ())):
            try:
                self.lease(item)
            except Refusal as refusal:
                verdict = refusal
        if verdict is not None:
            item.stash[_VERDICT] = verdict
        try:
            return (yield)
        finally:
            self.release(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        verdict = item.stash.get(_VERDICT, None)
        if isinstance(verdict, Refusal):
            pytest.fail(f"accelrun: {verdict}", pytrace=False)
        if verdict is not None:
            raise pytest.skip.Exception(verdict, _use_item_location=True)

    def lease(self, item: pytest.Item) -> None:
        lease = self.binary().ask("lease", markers=needs.accel_markers(item))
        self._config.stash[LEASE] = lease

    def release(self, item: pytest.Item) -> None:
        if LEASE not in self._config.stash:
            return
        del self._config.stash[LEASE]
        for text in self.binary().ask("release")["warnings"]:
            warn(self._config, f"{item.nodeid} {text}", item.nodeid)

    def pytest_terminal_summary(self) -> None:
        reporter = terminal(self._config)
        greeted = self._binary if isinstance(self._binary, Binary) else None
        if reporter and greeted and self._announces and greeted.welcome["simulated"]:
            reporter.write_line(f"accelrun: {greeted.welcome['pool']}")


def warn(config: pytest.Config, text: str, nodeid: str = "") -> None:
    """Past the warning filters, which could turn it into an error or hide it."""
    warning = pytest.PytestWarning(f"accelrun: {text}")
    message = warnings.WarningMessage(warning, pytest.PytestWarning, "accelrun", 0)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "runtest", "nodeid": nodeid, "location": None}
    )
