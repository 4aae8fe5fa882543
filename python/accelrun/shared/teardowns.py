"""Shows an error in a shared fixture's teardown once, though each worker that had it meets that."""

from __future__ import annotations

from collections.abc import Iterable

import pytest

from accelrun.shared.reports import failure_message

#: Of a report.
_FIXTURES = "accelrun_shared_fixtures"


def name_fixtures(report: pytest.TestReport, requests: Iterable[pytest.FixtureRequest]) -> None:
    """In a worker, for the report of a teardown that has failed in these."""
    names = [
        f"{it.node.nodeid} {it.fixturename} {getattr(it, 'param_index', 0)}" for it in requests
    ]
    vars(report)[_FIXTURES] = names


class ShownTeardowns:
    def __init__(self) -> None:
        self._shown: set[tuple[str, ...]] = set()

    def drop_repeat(self, report: pytest.TestReport) -> bool:
        """Turns the report into a pass, if the same fixture has been shown with the same error."""
        if not (fixtures := vars(report).pop(_FIXTURES, None)) or not report.failed:
            return False
        key = (*fixtures, failure_message(report))
        is_repeat = key in self._shown
        self._shown.add(key)
        if is_repeat:
            report.outcome, report.longrepr = "passed", None
        return is_repeat
