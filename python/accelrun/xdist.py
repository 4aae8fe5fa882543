"""pytest-xdist's options, fixtures and hooks, on which suites and other plugins rely."""

from __future__ import annotations

import argparse
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from accelrun.options import positive

GROUPING_MODES = ("loadfile", "loadscope", "loadgroup")


def stand_in_if_missing(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    if hasattr(config.known_args_namespace, "numprocesses"):
        return
    group = parser.getgroup("accelrun")
    # The public call keeps short options in lower case for pytest itself.
    group._addoption(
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
    # Their values were taken for paths, which would decide where pytest looks for conftests.
    config.known_args_namespace.file_or_dir = parser.parse_known_args(list(args)).file_or_dir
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


def group_of(item: pytest.Item, mode: str) -> str | None:
    """Tests with the same answer run in one worker."""
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope" and item.parent is not None:
        return item.parent.nodeid
    if mode == "loadgroup":
        marks = item.iter_markers("xdist_group")
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        return "_".join(sorted(names)) or None
    return None


class Node:
    """A worker, as plugins that support pytest-xdist expect to see one in the controller."""

    def __init__(self, config: pytest.Config, workerinput: dict[str, Any]) -> None:
        self.config = config
        self.workerinput = workerinput
        self.workeroutput: dict[str, Any] = {}
        self.nodemanager = SimpleNamespace(roots=[])
        where = SimpleNamespace(platform=sys.platform, version_info=sys.version_info)
        self.gateway = SimpleNamespace(
            id=workerinput["workerid"], spec=SimpleNamespace(popen=True), _rinfo=lambda: where
        )
        # pytest-randomly passes its seed on only where pytest-xdist is installed.
        if hasattr(config.option, "randomly_seed"):
            workerinput["randomly_seed"] = config.option.randomly_seed
        self._call("pytest_configure_node")

    def down(self, output: dict[str, Any], error: str | None) -> None:
        self.workeroutput = output
        self._call("pytest_testnodedown", error=error)

    def _call(self, name: str, **arguments: object) -> None:
        hook = getattr(self.config.hook, name, None)
        if hook is not None:
            hook(node=self, **arguments)
