"""Takes pytest from one test to the next, keeping just the fixtures that the next one needs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from os import getpid

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import AskNext, LateReports, Next, TestRef, on_the_wire
from accelrun.shared.channel import Channel
from accelrun.shared.collection import VARIANT, with_variant
from accelrun.worker.recorder import Recorder
from accelrun.worker.shared_fixtures import SharedFixtures


class ItemSequence:
    def __init__(
        self,
        items: Iterable[pytest.Item],
        binary: Channel,
        recorder: Recorder,
        shared: SharedFixtures,
        pid: int,
    ) -> None:
        self._binary = binary
        self._recorder = recorder
        self._shared = shared
        self._pid = pid
        self._items: dict[str, list[pytest.Item]] = {}
        for item in items:
            self._items.setdefault(on_the_wire(item.nodeid), []).append(item)
        #: The running test, and the one whose fixtures are kept, once the binary has named it.
        self._current: pytest.Item | None = None
        self._following: pytest.Item | None = None
        self._knows_following = True
        #: The `user_properties` that each test had before its first attempt here.
        self._properties: dict[pytest.Item, list[tuple[str, object]]] = {}

    def find(self, test: TestRef) -> pytest.Item | None:
        nodeid, repeat = test
        same = self._items.get(nodeid)
        return same[repeat % len(same)] if same else None

    def switch_to(self, item: pytest.Item) -> None:
        if item is not self._following:
            self.tear_down(keep_for=item)

    def run(self, item: pytest.Item) -> None:
        if item in self._properties:
            # Nothing of an earlier attempt belongs in this one's reports.
            item.user_properties[:] = self._properties[item]
            compat.drop_captured_output(item)
        else:
            self._properties[item] = list(item.user_properties)
            if (variant := item.stash.get(VARIANT, None)) is not None:
                compat.set_location_name(item, with_variant(item.location[2], variant))
        self._current, self._knows_following = item, False
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=_any_other(item))
        if getpid() != self._pid:
            os._exit(0)  # The test forked, and its child has come back here.
        # A plugin may have run the test in a child process.
        self._ask_for_following(item)

    def choose_nextitem(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> pytest.Item | None:
        """The true next test, which the binary chooses only as this one's teardown begins."""
        is_stopping = item.session.shouldfail or item.session.shouldstop
        if item is not self._current or getpid() != self._pid or is_stopping:
            return nextitem
        self._ask_for_following(item)
        return self._following

    def ended_shared_fixtures(self) -> bool:
        """Whether the last teardown went beyond its own test, into its class or module."""
        last, following = self._current, self._following
        return following is None or last is None or following.parent is not last.parent

    def tear_down(self, keep_for: pytest.Item | None) -> None:
        """Ends fixtures that were kept for a test which is not coming after all."""
        last, self._following = self._current, keep_for
        if last is None:
            return
        call = pytest.CallInfo.from_call(compat.teardown_of(last.session, keep_for), "teardown")
        if call.excinfo is not None and not self._shared.is_expected(call.excinfo.value):
            report = pytest.TestReport.from_item_and_call(last, call)
            self._shared.name_in(report, call.excinfo.value)
            self._recorder.extend([("report", report)])
            self._binary.send(LateReports(reports=self._recorder.write_to_spool()))

    def _ask_for_following(self, item: pytest.Item) -> None:
        if not self._knows_following:
            self._knows_following = True
            test = self._binary.ask(AskNext(), Next).test
            following = None if test is None else self.find(test) or _any_other(item)
            # pytest would keep even the test's own fixtures for itself.
            self._following = compat.copy_item(item) if following is item else following


def _any_other(item: pytest.Item) -> pytest.Item | None:
    """A stand-in for the next test, so that the session's fixtures stay."""
    return next((other for other in item.session.items[:2] if other is not item), None)
