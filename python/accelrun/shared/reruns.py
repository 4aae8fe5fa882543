"""How often a plugin lets a test run again. After a crash only the binary can do that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytest

from accelrun.shared.payloads import Event

#: Set by the code for the plugin that reruns tests.
COUNTER = pytest.StashKey[Callable[[pytest.Item], int]]()


def allowed(item: pytest.Item) -> int:
    counter = item.config.stash.get(COUNTER, None)
    return 0 if counter is None else counter(item)


def after_crashes(crashes: Sequence[str], final: Sequence[pytest.TestReport]) -> list[Event]:
    """A report for each crash, as pytest-xdist gives it. Renumbers the `final` ones to follow."""
    for report in final:
        vars(report)["rerun"] = getattr(report, "rerun", 0) + len(crashes)
    nodeid, location = final[0].nodeid, final[0].location
    outcome: Any = "rerun"
    return [
        ("report", pytest.TestReport(nodeid, location, {}, outcome, text, "call", rerun=number))
        for number, text in enumerate(crashes)
    ]
