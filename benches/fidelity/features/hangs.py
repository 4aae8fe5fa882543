"""Tests that never end. Under plain pytest they fail at once instead."""

from __future__ import annotations

from fidelity.features.table import feature, fixture
from fidelity.model import Code, Context, Test, Trait

#: The function of `stage` that a hang's stack must show.
WAITING = "wait_for_ever"


def _hanging(it: Context, test: Test, module: str = "", frame: str = WAITING) -> Code:
    it.known.hangs[test.name] = frame
    code = Code([test], module=module)
    match it.pick("marker", "marker", "flag", "setting"):
        case "marker":
            test.marks = ("accel(timeout='1s')",)
        case "flag":
            it.known.arguments.append("--accel-timeout=2")
        case _:
            code.settings = 'timeout = "2s"'
    return code


@feature(Trait.HOST, Trait.HANGS)
def hang_in_a_test(it: Context) -> Code:
    how = it.pick("sleep", "ignore_signals", "wait_for_a_child")
    return _hanging(it, Test(it.name("hangs"), f"fakegpu.use()\nstage.{WAITING}(stage.{how})"))


@feature(Trait.HOST, Trait.HANGS)
def hang_with_the_gil(it: Context) -> Code:
    return _hanging(it, Test(it.name("hangs"), f"stage.{WAITING}(stage.sleep_with_the_gil)"))


def _in_a_fixture(it: Context, body: str) -> Code:
    name = f"peer_{it.id}"
    return _hanging(it, Test(it.name("hangs"), fixtures=name), fixture(name, body))


@feature(Trait.HOST, Trait.HANGS)
def hang_in_a_fixture(it: Context) -> Code:
    return _in_a_fixture(it, f"stage.{WAITING}(stage.sleep)")


@feature(Trait.HOST, Trait.HANGS)
def hang_in_a_teardown(it: Context) -> Code:
    return _in_a_fixture(it, f"yield\nstage.{WAITING}(stage.sleep)")


@feature(Trait.HOST, Trait.HANGS)
def stopped_worker(it: Context) -> Code:
    """A process that keeps stopping itself need not give a stack."""
    return _hanging(it, Test(it.name("stops"), f"stage.{WAITING}(stage.stop)"), frame="")
