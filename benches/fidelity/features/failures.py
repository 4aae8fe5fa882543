"""Tests, fixtures and imports that fail: always, once, or on too few devices."""

from __future__ import annotations

from fidelity.features.table import feature, few, fixture
from fidelity.model import Code, Context, Place, Test, Trait


@feature(Trait.ON_ANY_RANK)
def fails(it: Context) -> Code:
    body = it.pick(
        "assert 1 + 1 == 3",
        "fakegpu.use()\nraise ValueError('wrong shape')",
        "raise ValueError(f'wrong on {fakegpu.visible()} devices')",
        "sys.exit(3)",
    )
    return Code([Test(it.name("fails"), body)])


@feature(Trait.WIDTH)
def fails_on_few(it: Context) -> Code:
    short = few(it.need())
    body = it.pick(f"assert 8 / (not {short})", f"if {short}: raise KeyError('peer')")
    return Code([Test(it.name("ring"), body)])


@feature(Trait.WIDTH)
def fails_for_an_ordinal(it: Context) -> Code:
    return Code([Test(it.name("peer"), f"fakegpu.use({it.need() - 1})")])


@feature(Trait.WIDTH, Trait.OWN_FILE)
def import_fails_on_few(it: Context) -> Code:
    return Code([Test(it.name("in_module"))], module=f"assert not {few(it.met())}")


@feature(Trait.ENDS_EARLY, Trait.OWN_FILE, place=Place.LAST)
def import_fails(it: Context) -> Code:
    return Code([Test(it.name("in_module"))], module="import no_such_module")


@feature(Trait.UNSTEADY)
def flaky(it: Context) -> Code:
    error = it.pick(
        "AssertionError('off by a little')",
        "TimeoutError('no answer')",
        "ConnectionError('StatusCode.RESOURCE_EXHAUSTED: quota exceeded')",
    )
    it.known.flaky.add(it.name("flaky"))
    body = f"if stage.unlucky(spare_plain={it.pick('True', 'False')}): raise {error}"
    return Code([Test(it.name("flaky"), body)])


def _users(it: Context, body: str, scope: str, count: int) -> Code:
    name = f"resource_{it.id}"
    tests = [Test(it.name(f"user{number}"), fixtures=name) for number in range(count)]
    class_body = "'Shares a fixture.'" if scope == "class" else ""
    return Code(tests, conftest=fixture(name, body, scope), class_body=class_body)


@feature(Trait.ON_ANY_RANK)
def setup_fails(it: Context) -> Code:
    scope = it.pick("function", "class", "module", "session")
    return _users(it, "raise OSError('no data')", scope, it.random.randint(1, 2))


@feature(Trait.WIDTH)
def setup_fails_on_few(it: Context) -> Code:
    scope = it.pick("function", "class", "module", "session")
    return _users(it, f"assert not {few(it.need())}", scope, 1)


@feature()
def teardown_fails(it: Context) -> Code:
    it.known.own_teardowns.add(words := f"{it.id} was left open")
    when = it.pick("True", few(it.need()))
    return _users(it, f"yield\nif {when}: raise OSError({words!r})", "function", 1)


@feature(Trait.NEEDS_THE_END)
def shared_teardown_fails(it: Context) -> Code:
    it.known.shared_teardowns.add(words := f"{it.id} was left open")
    scope = it.pick("class", "module", "session")
    return _users(it, f"yield\nraise OSError({words!r})", scope, it.random.randint(1, 2))


@feature(Trait.WIDTH, Trait.NEEDS_THE_END)
def shared_teardown_fails_after_a_wide_test(it: Context) -> Code:
    it.known.shared_teardowns.add(words := f"{it.id} was left open")
    body = f"handles = []\nyield handles\nif handles: raise OSError({words!r})"
    code = _users(it, body, it.pick("class", "module", "session"), 2)
    code.tests[0].body = f"if {few(it.met())}: pytest.skip('too few')\nresource_{it.id}.append(1)"
    return code
