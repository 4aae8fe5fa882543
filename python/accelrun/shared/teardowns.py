"""Shows an error in a shared fixture's teardown once, although every worker meets it."""

from __future__ import annotations

from collections.abc import Iterable

import pytest

from accelrun.shared.reports import failure_message

#: The attribute of a report that names the fixtures whose teardown failed.
_FIXTURES_ATTRIBUTE = "accelrun_shared_fixtures"


def name_fixtures(report: pytest.TestReport, requests: Iterable[pytest.FixtureRequest]) -> None:
    """Notes in a worker's teardown report which shared fixtures have failed."""
    names = [
        f"{it.node.nodeid} {it.fixturename} {getattr(it, 'param_index', 0)}" for it in requests
    ]
    vars(report)[_FIXTURES_ATTRIBUTE] = names


class ShownTeardowns:
    def __init__(self) -> None:
        self._shown: set[tuple[str, ...]] = set()

    def drop_repeat(self, report: pytest.TestReport) -> bool:
        """Turns the report into a pass, if the same fixture has been shown with the same error."""
        if not (fixtures := vars(report).pop(_FIXTURES_ATTRIBUTE, None)) or not report.failed:
            return False
        key = (*fixtures, failure_message(report))
        is_repeat = key in self._shown
        self._shown.add(key)
        if is_repeat:
            report.outcome, report.longrepr = "passed", None
        return is_repeat
