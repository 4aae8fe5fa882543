"""Hypothesis: a method's second attempt in one worker is no sign of a faulty test."""

from __future__ import annotations

import pytest

from accelrun.plugins.process import Process

_HAS_RUN = pytest.StashKey[bool]()


def adapt(process: Process) -> None:
    if process.is_worker:
        process.register(_AllowsAttempts())


class _AllowsAttempts:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        """Suppresses the health check that would fail a second attempt for having a new `self`."""
        function = getattr(item, "function", None) if _HAS_RUN in item.stash else None
        item.stash[_HAS_RUN] = True
        if function and (given := getattr(function, "_hypothesis_internal_use_settings", None)):
            from hypothesis import HealthCheck, settings

            allowed = {*given.suppress_health_check, HealthCheck.differing_executors}
            function._hypothesis_internal_use_settings = settings(
                given, suppress_health_check=allowed
            )
