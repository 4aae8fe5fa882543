"""Processes that end in a test, or end badly after the last one."""

from __future__ import annotations

import signal

from fidelity.features.table import feature, few
from fidelity.model import Code, Context, Place, Test, Trait

_CRASHES = {
    "os.abort()": -signal.SIGABRT,
    "os.kill(os.getpid(), signal.SIGKILL)": -signal.SIGKILL,
    "os._exit(7)": 7,
}


@feature(Trait.ENDS_EARLY, place=Place.LAST)
def crash(it: Context) -> Code:
    it.known.crashes = it.name("crashes")
    return Code([Test(it.known.crashes, it.pick(*_CRASHES))])


@feature(Trait.WIDTH, Trait.CRASHES)
def crash_on_few(it: Context) -> Code:
    return Code([Test(it.name("ring"), f"if {few(it.met())}: {it.pick(*_CRASHES)}")])


@feature(Trait.ENDS_EARLY, place=Place.LAST)
def exit_always(it: Context) -> Code:
    it.known.exits = it.name("exits")
    return Code([Test(it.known.exits, f"pytest.exit('enough', {it.pick('None', '3')})")])


@feature(Trait.NEEDS_THE_END, Trait.CALM, Trait.AT_EXIT)
def crash_at_exit(it: Context) -> Code:
    call = it.pick(*_CRASHES)
    it.known.bad_ending = int(_CRASHES[call])
    return Code([Test(it.name("registers"), f"atexit.register(lambda: {call})")])


@feature(Trait.NEEDS_THE_END, Trait.CALM, Trait.AT_EXIT)
def error_at_the_sessions_end(it: Context) -> Code:
    it.known.late_errors.add(words := f"{it.id} leaked a handle")
    hook = f"""
@pytest.hookimpl(specname="pytest_sessionfinish")
def pytest_finish_{it.id}():
    assert {it.id!r} not in stage.settings, {words!r}"""
    return Code([Test(it.name("leaks"), f"stage.settings.add({it.id!r})")], conftest=hook)
