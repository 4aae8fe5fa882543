"""Tests, fixtures, imports and processes that fail: always, by chance, or on too few devices."""

from __future__ import annotations

import signal

from fidelity.features.table import BRIEF, failure, feature, few, fixture
from fidelity.model import LAST_WORDS, Code, Context, Place, Test, Trait

_CRASHES = {
    "os.abort()": -signal.SIGABRT,
    "os.kill(os.getpid(), signal.SIGKILL)": -signal.SIGKILL,
    "os._exit(7)": 7,
}


@feature(Trait.STEADY, Trait.ON_ANY_RANK)
def fails(it: Context) -> Code:
    body = it.pick(
        failure(it),
        "fakegpu.use()\nraise ValueError('wrong shape')",
        "raise ValueError(f'wrong on {fakegpu.visible()} devices')",
        "sys.exit(3)",
    )
    return Code([Test(it.name("fails"), body)])


@feature(Trait.STEADY, Trait.GROWS, weight=6)
def broken_helper(it: Context) -> Code:
    """One, some or all of many tests fail, in one file or in several."""
    count = max(it.size, 3)
    broken = it.random.sample(
        range(count), it.random.choice([1, count // 10 + 1, count // 2, count])
    )
    per_file, line = it.random.choice([count, 40, 10]), failure(it)
    return Code(
        [
            Test(it.name(f"case{n}"), line if n in broken else BRIEF, new_file=n % per_file == 0)
            for n in range(count)
        ]
    )


@feature(Trait.STEADY, Trait.WIDTH, weight=2)
def fails_on_few(it: Context) -> Code:
    short = few(it.need())
    body = it.pick(f"assert 8 / (not {short})", f"if {short}: raise KeyError('peer')")
    return Code([Test(it.name("ring"), body)])


@feature(Trait.STEADY, Trait.WIDTH)
def fails_for_an_ordinal(it: Context) -> Code:
    return Code([Test(it.name("peer"), f"fakegpu.use({it.need() - 1})")])


@feature(Trait.STEADY, Trait.WIDTH, Trait.OWN_FILE)
def import_fails_on_few(it: Context) -> Code:
    return Code([Test(it.name("in_module"))], module=f"assert not {few(it.met())}")


@feature(Trait.STEADY, Trait.OWN_FILE, place=Place.LAST)
def import_fails(it: Context) -> Code:
    return Code([Test(it.name("in_module"))], module="import no_such_module")


@feature(weight=8)
def coin(it: Context) -> Code:
    """A coin that is tossed in each attempt, once in each process, or as the module is imported."""
    it.known.coins.add(name := it.name("coin"))
    side = it.pick("stage.coin()", "stage.coin_of_the_process(__name__)", f"side_{it.id}")
    # A first toss that is won shows nothing, so half of these tests lose it for certain.
    side = it.pick(side, f"not stage.is_first({it.id!r}) and {side}")
    body = f"fakegpu.use()\nif not stage.toss({side}): {failure(it)}"
    return Code([Test(name, body)], module=f"side_{it.id} = stage.coin()")


@feature(weight=6)
def fails_once(it: Context) -> Code:
    it.known.coins.add(name := it.name("flaky"))
    return Code([Test(name, f"if not stage.toss(not stage.is_first({it.id!r})): {failure(it)}")])


def _users(it: Context, body: str, scope: str, count: int) -> Code:
    name = f"resource_{it.id}"
    tests = [Test(it.name(f"user{number}"), fixtures=name) for number in range(count)]
    class_body = "'Shares a fixture.'" if scope == "class" else ""
    return Code(tests, conftest=fixture(name, body, scope), class_body=class_body)


@feature(Trait.STEADY, Trait.ON_ANY_RANK)
def setup_fails(it: Context) -> Code:
    scope = it.pick("function", "class", "module", "session")
    return _users(it, "raise OSError('no data')", scope, it.random.randint(1, 2))


@feature(Trait.STEADY, Trait.WIDTH)
def setup_fails_on_few(it: Context) -> Code:
    scope = it.pick("function", "class", "module", "session")
    return _users(it, f"assert not {few(it.need())}", scope, 1)


@feature(Trait.STEADY)
def teardown_fails(it: Context) -> Code:
    it.known.own_teardowns.add(words := f"{it.id} was left open")
    when = it.pick("True", few(it.need()))
    return _users(it, f"yield\nif {when}: raise OSError({words!r})", "function", 1)


@feature()
def shared_teardown_fails(it: Context) -> Code:
    it.known.shared_teardowns.add(words := f"{it.id} was left open")
    scope = it.pick("class", "module", "session")
    return _users(it, f"yield\nraise OSError({words!r})", scope, it.random.randint(1, 2))


@feature(Trait.WIDTH)
def shared_teardown_fails_after_a_wide_test(it: Context) -> Code:
    it.known.shared_teardowns.add(words := f"{it.id} was left open")
    body = f"handles = []\nyield handles\nif handles: raise OSError({words!r})"
    code = _users(it, body, it.pick("class", "module", "session"), 2)
    code.tests[0].body = f"if {few(it.met())}: pytest.skip('too few')\nresource_{it.id}.append(1)"
    return code


@feature(Trait.STEADY, place=Place.LAST)
def crash(it: Context) -> Code:
    it.known.crashes = it.name("crashes")
    body = f"os.write(2, {LAST_WORDS!r}.encode())\n{it.pick(*_CRASHES)}"
    return Code([Test(it.known.crashes, body)])


@feature(Trait.STEADY, Trait.WIDTH)
def crash_on_few(it: Context) -> Code:
    return Code([Test(it.name("ring"), f"if {few(it.met())}: {it.pick(*_CRASHES)}")])


@feature(place=Place.LAST)
def exit_always(it: Context) -> Code:
    it.known.exits = it.name("exits")
    return Code([Test(it.known.exits, f"pytest.exit('enough', {it.pick('None', '3')})")])


@feature()
def crash_at_exit(it: Context) -> Code:
    call = it.pick(*_CRASHES)
    it.known.bad_ending = int(_CRASHES[call])
    return Code([Test(it.name("registers"), f"atexit.register(lambda: {call})")])


@feature()
def error_at_the_sessions_end(it: Context) -> Code:
    it.known.late_errors.add(words := f"{it.id} leaked a handle")
    hook = f"""
@pytest.hookimpl(specname="pytest_sessionfinish")
def pytest_finish_{it.id}():
    assert {it.id!r} not in stage.settings, {words!r}"""
    return Code([Test(it.name("leaks"), f"stage.settings.add({it.id!r})")], conftest=hook)
