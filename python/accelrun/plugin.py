"""The entry point. It imports the rest only when asked, so an unused plugin costs nothing.

Workers import it before pytest starts, hence PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Generator, Iterator

import pytest

from accelrun import options
from accelrun.fixture import LEASE, Accel
from accelrun.options import ROLE_PLUGIN


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """Runs before any conftest can touch a device, and before pytest captures output."""
    option = early_config.known_args_namespace
    if option.accel:
        from accelrun.shared import xdist

        options.stand_in_for_forked(early_config, parser)
        xdist.stand_in_if_missing(early_config, parser)
        # The values of the options just added were taken for paths, which decide where conftests
        # are looked for.
        whole = parser.parse_known_args(list(args))
        option.file_or_dir = whole.file_or_dir
        option.numprocesses = whole.numprocesses
    try:
        _take_role(early_config, option)
        role = early_config.pluginmanager.get_plugin(ROLE_PLUGIN)
        if option.accel and (loading := getattr(role, "loading_conftests", None)) is not None:
            with loading(whole):
                return (yield)
        return (yield)
    except OSError as error:
        from accelrun.shared import full_disk

        if not (option.accel and full_disk.is_cause_of(error)):
            raise
        sys.stderr.write(f"ERROR: accelrun: {full_disk.error()}\n")
        raise SystemExit(pytest.ExitCode.INTERRUPTED) from None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # Where a conftest has loaded this plugin, or added the flag, the hook above came too early.
    _take_role(config, config.option)
    prepare = getattr(config.pluginmanager.get_plugin(ROLE_PLUGIN), "prepare", None)
    if prepare is not None:
        prepare()
    return (yield)


def _take_role(config: pytest.Config, option: argparse.Namespace) -> None:
    options.apply_switch(option)
    if (
        config.pluginmanager.has_plugin(ROLE_PLUGIN)
        or getattr(option, "help", False)
        or option.version
    ):
        return
    options.check(option)
    role: object
    if (job := os.environ.pop(options.REPLAY_VARIABLE, None)) is not None:
        from accelrun.foreground.replay import Replay

        role = Replay(config, option, job)
    elif option.accel and options.wants_debugger(option):
        from accelrun.foreground.debugging import Debugging

        role = Debugging(config, option)
    elif option.accel:
        role = _controller(config, option)
    elif option.accel_policy or option.accel_require or option.accel_strict or option.accel_vendor:
        from accelrun.standalone.policy import take_role

        role = take_role(config, option)
    else:
        return
    config.pluginmanager.register(role, ROLE_PLUGIN)


def _controller(config: pytest.Config, option: argparse.Namespace) -> object:
    from accelrun.controller.plugin import Controller
    from accelrun.shared.binary import InLauncherError

    try:
        return Controller(config, option)
    except InLauncherError as error:
        if not options.is_inherited(config):
            raise error.for_pytest(config.invocation_params.args) from None
    from accelrun.standalone.leases import Leases

    return Leases(config, option)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "accel(devices=1, memory=None, roles=None, vendor=None, arch=None, needs=(), variants=(), "
        "optional=False, inferred=False, alone=False, last=False, isolate=None, timeout=None, "
        "retries=0, ranks=None, launcher='torch', hosts=1): "
        "what the test needs from accelrun's pool of devices.",
    )
    if config.option.accel or config.option.no_accel:
        config.addinivalue_line("markers", "forked: run this test in a fresh process.")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """In plain pytest, wakes the plugin if a test or `-m` asks for it."""
    if config.pluginmanager.has_plugin(ROLE_PLUGIN):
        return
    selects = "accel" in config.option.markexpr
    if selects or any(map(_uses_accel, items)):
        from accelrun.standalone.leases import Leases

        leases = Leases(config, config.option)
        config.pluginmanager.register(leases, ROLE_PLUGIN)
        if selects:
            leases.apply_rules(items)


def _uses_accel(item: pytest.Item) -> bool:
    return "accel" in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker("accel"))


@pytest.fixture
def accel(request: pytest.FixtureRequest) -> Iterator[Accel]:
    """The test's devices, ports, variant and roles."""
    config = request.config
    if LEASE not in config.stash:
        # The fixture was requested through `getfixturevalue`, so nothing was leased ahead.
        from accelrun.standalone.leases import Leases

        leases = config.pluginmanager.get_plugin(ROLE_PLUGIN)
        if not isinstance(leases, Leases):
            leases = Leases(config, config.option)
            config.pluginmanager.register(leases, ROLE_PLUGIN)
        leases.lease(request.node)
        request.addfinalizer(lambda: leases.release(request.node))
    with contextlib.ExitStack() as at_the_end:
        yield Accel(config.stash[LEASE], at_the_end)
