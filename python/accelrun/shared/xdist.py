"""pytest-xdist's options, fixtures and groups, on which suites and other plugins rely."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import pytest

from accelrun import _pytest_compat as compat
from accelrun.commands.items import CommandItem
from accelrun.options import positive
from accelrun.shared import groups

GROUPING_MODES = ("loadfile", "loadscope", "loadgroup")
_AUTO_HOOK = "pytest_xdist_auto_num_workers"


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
    group.addoption("--maxprocesses", type=positive, help="The most workers, whatever -n says.")
    group.addoption(
        "--max-worker-restart",
        dest="maxworkerrestart",
        help="Stop the run once more tests than this have crashed their workers.",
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
        """An id that is the same in all the workers of one run."""
        return str(getattr(pytestconfig, "workerinput", {}).get("testrunuid", ""))


def cap(config: pytest.Config, option: argparse.Namespace) -> tuple[int, str] | None:
    """The most workers that pytest-xdist would start, and why. Its own count of cores is no cap."""
    caps = {"by --maxprocesses": getattr(option, "maxprocesses", None)}
    if getattr(option, "numprocesses", None) in ("auto", "logical") and not option.accel_workers:
        for name in ("PYTEST_XDIST_AUTO_NUM_WORKERS", "PYTHON_CPU_COUNT"):
            if (text := os.environ.get(name, "").strip()).isdecimal():
                caps[f"by {name}"] = max(int(text), 1)
        # A conftest's hook may read any option, and those are set only once the conftests are in.
        if hasattr(config.hook, _AUTO_HOOK) and option is config.option:
            own = [sys.modules["xdist.plugin"]] if "xdist.plugin" in sys.modules else []
            hook = config.pluginmanager.subset_hook_caller(_AUTO_HOOK, own)
            caps[f"by {_AUTO_HOOK}"] = hook(config=config)
    return min(((n, why) for why, n in caps.items() if isinstance(n, int) and n > 0), default=None)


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
    if isinstance(item, CommandItem):
        return None  # All commands are in one file, and share nothing.
    if mode == "loadfile":
        return item.nodeid.partition("::")[0]
    if mode == "loadscope" and item.parent is not None:
        return item.parent.nodeid
    if mode == "loadgroup":
        marks = item.iter_markers("xdist_group")
        names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
        return "_".join(sorted(names)) or None
    return None
