"""pytest-rerunfailures: reruns are reported without pytest-xdist too, and judged in one place."""

from __future__ import annotations

import pytest
import pytest_rerunfailures

from accelrun.fixture import LEASE
from accelrun.plugins.process import Process
from accelrun.shared import reruns

#: The plugin's exit code for `--fail-on-flaky`.
_FLAKY = 7


def adapt(process: Process) -> None:
    option = process.config.option
    if process.is_worker:
        # A worker hides its reruns unless it finds a release of pytest-xdist that can carry them.
        vars(pytest_rerunfailures)["works_with_current_xdist"] = lambda: True
        if getattr(option, "max_suite_reruns", None) is None:
            # Only that count needs the socket to the controller, which no snapshot may come after.
            local = pytest_rerunfailures.StatusDB
            vars(pytest_rerunfailures)["ClientStatusDB"] = lambda *_: local()
        option.fail_on_flaky = False
        process.config.stash[reruns.COUNTER] = _allowed
        _leave_gangs_to_the_binary()
    elif process.role == "controller":
        if getattr(option, "fail_on_flaky", False):
            process.register(_FailsOnFlaky())
        if getattr(option, "max_suite_reruns", None) is not None:
            process.warn(
                "--max-suite-reruns is not exact under --accel: it counts the reruns of attempts "
                "that were set aside, leaves out those after a crash, and without pytest-xdist "
                "holds for each worker"
            )


def _leave_gangs_to_the_binary() -> None:
    """Leaves a gang's reruns to the binary. A rank that reran alone would wait for ever."""
    usual = pytest_rerunfailures.get_reruns_count

    def count(item: pytest.Item) -> object:
        lease = item.config.stash.get(LEASE, None)
        return usual(item) if lease is None or lease.rank is None else 0

    vars(pytest_rerunfailures)["get_reruns_count"] = count


def _allowed(item: pytest.Item) -> int:
    is_excluded = getattr(pytest_rerunfailures, "_is_rerun_path_excluded", None)
    if is_excluded is not None and is_excluded(item):
        return 0
    count = pytest_rerunfailures.get_reruns_count(item)
    # The plugin itself reports a count that is no number, as the test runs.
    return max(count, 0) if isinstance(count, int) else 0


class _FailsOnFlaky:
    """Implements `--fail-on-flaky`, for which the plugin needs items that the controller lacks."""

    def __init__(self) -> None:
        self._has_rerun = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_rerun |= str(report.outcome) == "rerun"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._has_rerun and not session.exitstatus:
            session.exitstatus = _FLAKY
