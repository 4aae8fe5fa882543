"""pytest-xdist's options, fixtures and groups, on which suites and other plugins rely."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import pytest

from accelrun import _pytest_compat as compat
from accelrun.options import positive
from accelrun.shared import groups

GROUPING_MODES = ("loadfile", "loadscope", "loadgroup")


def stand_in_if_missing(config: pytest.Config, parser: pytest.Parser) -> None:
    if hasattr(config.known_args_namespace, "numprocesses"):
        return
    group = parser.getgroup("accelrun")
    compat.add_short_option(
        group,
        "-n",
        "--numprocesses",
        type=lambda text: text if text in ("auto", "logical") else text != "0" and positive(text),
        help="The same as --accel-workers.",
    )
    group.addoption(
        "--dist",
        choices=["no", "load", "worksteal", *GROUPING_MODES],
        default="no",
        help="Keep a file, a class or module, or an xdist_group in one worker.",
    )
    config.pluginmanager.register(_StandIn())


class _StandIn:
    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "xdist_group(name): run these tests in one worker.")

    @pytest.fixture(scope="session")
    def worker_id(self, pytestconfig: pytest.Config) -> str:
        """The worker's name: gw0, gw1, and so on."""
        return str(getattr(pytestconfig, "workerinput", {}).get("workerid", "master"))

    @pytest.fixture(scope="session")
    def testrun_uid(self, pytestconfig: pytest.Config) -> str:
        """The same in all the workers of one run."""
        return str(getattr(pytestconfig, "workerinput", {}).get("testrunuid", ""))


def switch_off(option: argparse.Namespace) -> None:
    """Leaves pytest-xdist nothing to distribute."""
    option.numprocesses, option.dist, option.distload, option.tx = None, "no", False, []


def group_numbers(items: Sequence[pytest.Item], mode: str) -> list[int | None]:
    """Tests with the same number run in one worker, for `--dist` or for another plugin."""
    named: dict[str, list[pytest.Item]] = {}
    for item in items:
        if (name := _group_of(item, mode)) is not None:
            named.setdefault(name, []).append(item)
    return groups.numbered(items, [*named.values(), *groups.related(items)])


def _group_of(item: pytest.Item, mode: str) -> str | None:
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope" and item.parent is not None:
        return item.parent.nodeid
    if mode == "loadgroup":
        marks = item.iter_markers("xdist_group")
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        return "_".join(sorted(names)) or None
    return None
