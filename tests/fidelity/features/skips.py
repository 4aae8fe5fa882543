"""Tests that are skipped, xfailed or absent, mostly for want of devices."""

from __future__ import annotations

from fidelity.features.table import either_way, feature, few, fixture
from fidelity.model import Code, Context, Test, Trait


@feature(Trait.STEADY, Trait.ON_ANY_RANK)
def passes(it: Context) -> Code:
    return Code([Test(it.name("passes"), it.pick("pass", "fakegpu.use()", "fakegpu.work()"))])


@feature(Trait.STEADY, Trait.WIDTH, Trait.OWN_FILE)
def skip_at_import(it: Context) -> Code:
    when = it.pick(few(it.need()), few(it.need()), "True")
    skip = f"if {when}: pytest.skip('not here', allow_module_level=True)"
    return Code([Test(it.name("in_module"), either_way(it))], module=skip)


@feature(Trait.STEADY, Trait.WIDTH)
def skip_at_setup(it: Context) -> Code:
    scope = it.pick("function", "class", "module", "session")
    gate = fixture(f"gate_{it.id}", f"if {few(it.need())}: pytest.skip('too few')", scope)
    return Code([Test(it.name("gated"), either_way(it), fixtures=f"gate_{it.id}")], module=gate)


@feature(Trait.STEADY, Trait.WIDTH)
def skip_at_run(it: Context) -> Code:
    skip = f"if {few(it.need())}: pytest.skip({it.pick('needs more GPUs', 'unsupported')!r})"
    return Code([Test(it.name("wide"), f"{skip}\n{either_way(it)}")])


@feature(Trait.STEADY, Trait.WIDTH)
def skipif_on_few(it: Context) -> Code:
    mark = f"skipif({few(it.need())}, reason='too few')"
    return Code([Test(it.name("wide"), either_way(it), (mark,))])


@feature(Trait.STEADY, Trait.WIDTH)
def skipif_on_many(it: Context) -> Code:
    it.known.adapting.add(it.name("narrow"))
    mark = f"skipif(not {few(it.several)}, reason='one device only')"
    return Code([Test(it.name("narrow"), either_way(it), (mark,))])


@feature(Trait.STEADY, Trait.ON_ANY_RANK)
def skip_always(it: Context) -> Code:
    marked = Test(it.name("marked"), "assert False", ("skip(reason='never')",))
    return Code([it.random.choice([marked, Test(it.name("skips"), "pytest.skip('never')")])])


@feature(Trait.STEADY, Trait.WIDTH)
def failure_before_skip(it: Context) -> Code:
    body = f"if not {few(it.several)}: pytest.skip('one device only')\nassert 1 + 1 == 3"
    return Code([Test(it.name("narrow"), body)])


@feature(Trait.STEADY, Trait.ON_ANY_RANK)
def xfail_always(it: Context) -> Code:
    mark = f"xfail(reason='known', strict={it.pick('True', 'False')})"
    body = it.pick("assert False", "pass", "pytest.xfail('known')")
    return Code([Test(it.name("known"), body, (mark,))])


@feature(Trait.STEADY, Trait.WIDTH)
def xfail_on_few(it: Context) -> Code:
    short, name = few(it.need()), it.name("wide")
    forms = [
        Test(name, f"assert not {short}", (f"xfail({short}, reason='too few')",)),
        Test(name, f"assert not {short}", (f"xfail(strict={it.pick('True', 'False')})",)),
        Test(name, f"if {short}: pytest.xfail('too few')\n{either_way(it)}"),
    ]
    return Code([it.random.choice(forms)])


@feature(Trait.STEADY, Trait.WIDTH)
def deselected_on_few(it: Context) -> Code:
    name = it.name("wide")
    tell = it.pick("config.hook.pytest_deselected(items=gone)", "pass")
    hook = f"""
@pytest.hookimpl(specname="pytest_collection_modifyitems")
def pytest_deselect_{it.id}(config, items):
    if {few(it.need())}:
        gone = [item for item in items if item.name == {name!r}]
        {tell}
        items[:] = [item for item in items if item not in gone]"""
    return Code([Test(name, either_way(it))], conftest=hook)


@feature(Trait.STEADY, Trait.WIDTH)
def one_case_for_each_device(it: Context) -> Code:
    mark = f"parametrize('ordinal', range(min(fakegpu.visible(), {it.several})))"
    return Code([Test(it.name("each"), "fakegpu.use(ordinal)", (mark,), "ordinal")])


@feature(Trait.STEADY, Trait.WIDTH, Trait.WIDE_SUITE)
def exit_on_few(it: Context) -> Code:
    leave = f"if {few(it.several)}: pytest.exit('too few', returncode={it.pick('0', '5', 'None')})"
    hook = f"@pytest.hookimpl(specname='pytest_sessionstart')\ndef pytest_start_{it.id}():\n"
    conftest = it.pick(fixture(f"mesh_{it.id}", leave, "session", True), f"{hook}    {leave}")
    return Code([Test(it.name("any"), either_way(it))], conftest=conftest)


@feature(Trait.STEADY, Trait.WIDTH, Trait.WIDE_SUITE)
def conftest_fails_on_few(it: Context) -> Code:
    leave = it.pick("raise RuntimeError('no mesh')", "sys.exit('no mesh')")
    return Code([Test(it.name("any"), either_way(it))], conftest=f"if {few(it.several)}: {leave}")
