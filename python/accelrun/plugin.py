"""The entry point. It imports the rest only when asked, so an unused plugin costs nothing.

Workers import it before pytest starts, hence PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Generator

import pytest

from accelrun import options
from accelrun.fixture import LEASE, Accel

#: The part that this process plays, once it has one.
ROLE = "accelrun-role"
#: How the controller of a policy briefs a worker of pytest-xdist.
POLICY_VARIABLE = "ACCELRUN_POLICY_WORKER"


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    """Runs before any conftest can touch a device, and before pytest captures output."""
    asked = early_config.known_args_namespace
    if asked.accel:
        from accelrun import xdist

        xdist.stand_in_if_missing(early_config, parser, args)
    _take_role(early_config, asked)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # Where a conftest has loaded this plugin, or added the flag, the hook above came too early.
    _take_role(config, config.option)
    prepare = getattr(config.pluginmanager.get_plugin(ROLE), "prepare", None)
    if prepare is not None:
        prepare()
    return (yield)


def _take_role(config: pytest.Config, asked: argparse.Namespace) -> None:
    if config.pluginmanager.has_plugin(ROLE) or getattr(asked, "help", False) or asked.version:
        return
    role: object
    if asked.accel and asked.accel_policy:
        raise pytest.UsageError("--accel schedules the tests itself; leave out --accel-policy")
    for name in ("shard", "report", "html"):
        if (value := getattr(asked, f"accel_{name}")) is not None and not asked.accel:
            raise pytest.UsageError(f"--accel-{name} needs --accel")
        if value == "":
            raise pytest.UsageError(f"--accel-{name} was given an empty value")
    if asked.accel:
        from accelrun.controller import Controller

        role = Controller(config, asked)
    elif asked.accel_variant:
        raise pytest.UsageError("--accel-variant needs --accel: each variant has its own workers")
    elif asked.accel_policy or asked.accel_require or asked.accel_strict or asked.accel_vendor:
        from accelrun.policy import take_role

        role = take_role(config, asked, os.environ.pop(POLICY_VARIABLE, None))
    else:
        return
    config.pluginmanager.register(role, ROLE)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "accel(devices=1, memory=None, roles=None, vendor=None, arch=None, needs=(), variants=()): "
        "what the test needs from accelrun's pool of devices.",
    )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """In plain pytest, wakes the plugin if a test or `-m` asks for it."""
    if config.pluginmanager.has_plugin(ROLE):
        return
    selects = "accel" in config.option.markexpr
    if selects or any(map(_asks, items)):
        from accelrun.local import Local

        local = Local(config, config.option)
        config.pluginmanager.register(local, ROLE)
        if selects:
            local.apply_rules(items)


def _asks(item: pytest.Item) -> bool:
    return "accel" in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker("accel"))


@pytest.fixture
def accel(request: pytest.FixtureRequest) -> Accel:
    """The test's devices, ports, variant and roles."""
    config = request.config
    if LEASE not in config.stash:
        # It was asked for by `getfixturevalue`, so nothing was leased ahead.
        from accelrun.local import Local

        local = config.pluginmanager.get_plugin(ROLE)
        if not isinstance(local, Local):
            local = Local(config, config.option)
            config.pluginmanager.register(local, ROLE)
        local.lease(request.node)
        request.addfinalizer(lambda: local.release(request.node))
    return Accel(config.stash[LEASE])
