"""pytest's part in snapshots: where in its start they are taken, and what a fork must renew."""

from __future__ import annotations

from collections.abc import Callable, Generator

import pytest

from accelrun import _internals, protocol
from accelrun import _pytest_compat as compat
from accelrun.shared.channel import Channel
from accelrun.worker.identity import Identity
from accelrun.worker.snapshot.standby import Standby
from accelrun.worker.snapshot.template import Template
from accelrun.worker.snapshot.watcher import Obstacle
from accelrun.worker.snapshot.workerinput import WatchedInput

#: In a long collection, a hazard that is noticed late costs each worker no more than this.
_SECONDS_OF_COLLECTION = 1.0


def begin(
    plan: protocol.Template, binary: Channel, identity: Identity, on_fork: Callable[[], None]
) -> Forking | None:
    """Makes this worker a template, if its Python is one that can be watched."""
    standby = Standby(plan.gate, binary)
    if (unknown := _internals.unknown_python()) is None:
        return Forking(plan.watched, standby, binary, identity, on_fork)
    standby.release()
    binary.send(protocol.Unforkable(unknown=unknown))
    binary.send(protocol.Settled(snapshot=None, is_ready=False))
    return None


class Forking:
    """A template's plugin, which its forks inherit."""

    def __init__(
        self,
        watched: protocol.Watched,
        standby: Standby,
        binary: Channel,
        identity: Identity,
        on_fork: Callable[[], None],
    ) -> None:
        self._identity = identity
        self._on_fork = on_fork
        self._config: pytest.Config | None = None
        self._session: pytest.Session | None = None
        self.template = Template(
            watched, standby, binary, identity.frozen, self._hazard, self._start_fork
        )
        identity.workerinput = WatchedInput(identity.workerinput, self.template)

    def _hazard(self) -> Obstacle | None:
        if self._config is not None and compat.has_made_temp_folder(self._config):
            return Obstacle(kind="resource", event="pytest's temporary folder had been made")
        return None

    def _start_fork(self, begin: protocol.Begin, change: protocol.EnvChange) -> None:
        self._identity.become_fork(begin, change)
        if self._config is not None:
            compat.move_temp_folder(self._config, self._identity.temp_folder())
        self._on_fork()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        self.template.own_code.add_project(early_config.rootpath)
        self.template.checkpoint()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        self._config = config
        self.template.checkpoint("the conftests")
        return (yield)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if (unknown := compat.unknown_pytest(session)) is not None:
            self.template.give_up(unknown)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        report = yield
        if compat.is_file(collector):
            self.template.may_freeze = False
            self.template.checkpoint(collector.nodeid, _SECONDS_OF_COLLECTION)
        elif collector is self._session and self._identity.is_fork:
            # An id may not exist on fewer devices.
            compat.allow_missing_ids(self._session)
        return report
