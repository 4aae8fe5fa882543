"""Tests whose result depends on how many devices they see, or on the model of the first."""

from __future__ import annotations

from fidelity.features.table import declared_now_and_then, failure, feature, few
from fidelity.model import Code, Context, Test, Trait


def _adapting(it: Context, test: Test) -> Code:
    it.known.adapting.add(test.name)
    if marks := declared_now_and_then(it):
        it.known.declared.add(test.name)
        test.marks += marks
    return Code([test])


@feature(Trait.STEADY, Trait.WIDTH, weight=6)
def wrong_on_several(it: Context) -> Code:
    """Like a test that sums where it should average, it is right on one device."""
    how = it.pick(failure(it), failure(it), failure(it), "pytest.skip('one device only')")
    body = f"fakegpu.use()\nif not {few(it.random.choice([2, max(2, it.pool.size)]))}: {how}"
    return _adapting(it, Test(it.name("averages"), body))


@feature(Trait.STEADY, Trait.WIDTH, weight=3)
def xfail_on_several(it: Context) -> Code:
    """The bug that the mark speaks of may have been fixed since."""
    mark = f"xfail(not {few(2)}, reason='a bug', strict={it.pick('True', 'True', 'False')})"
    return _adapting(it, Test(it.name("fixed"), it.pick("pass", f"assert {few(2)}"), (mark,)))


@feature(Trait.STEADY, Trait.WIDTH, weight=4)
def numbered_ids(it: Context) -> Code:
    """`mesh0` is the widest case that fits, so on fewer devices that id names another."""
    meshes = [(count, 1) for count in range(it.sound, 0, -1)]
    mark = f"parametrize('mesh', [it for it in {meshes} if it[0] <= fakegpu.visible()])"
    body = it.pick(f"assert mesh != {it.random.choice([meshes[0], *meshes])}", "assert mesh")
    return Code([Test(it.name("shards"), body, (mark,), "mesh")])


@feature(Trait.STEADY, Trait.UNLIKE, Trait.TWO_WORKERS, weight=5)
def unlike_cards(it: Context) -> Code:
    """Plain pytest computes on the pool's first card, so only that card's model counts."""
    other = f"stage.is_among({[*filter(it.pool.is_unlike_the_first, it.pool.in_view)]})"
    body = it.pick(
        f"if {other}: raise RuntimeError('CUDA error: no kernel image is available')",
        f"if {other}: pytest.skip('needs another compute capability')",
        f"assert {other}, 'a bug on this model'",
    )
    tests = [Test(it.name(f"kernel{n}"), f"time.sleep(0.05)\n{body}") for n in range(4)]
    return Code(tests)
