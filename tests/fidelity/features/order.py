"""Tests whose verdict depends on those that ran before them in their process."""

from __future__ import annotations

from dataclasses import replace

from fidelity.features.table import BRIEF, failure, feature, few
from fidelity.model import Code, Context, Place, Test, Trait

_TORCH = """
import sys, types, fakegpu
cuda = sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
cuda.is_initialized, cuda.synchronize = fakegpu.started, fakegpu.cards
"""


def _grouped(it: Context, *tests: Test) -> list[Test]:
    return [replace(test, marks=(*test.marks, f"xdist_group({it.id!r})")) for test in tests]


def _overtaking(test: Test) -> list[Test]:
    """History puts long tests first. One for each worker comes ahead of an earlier test."""
    body = f"{test.body}\ntime.sleep(0.2)"
    return [Test(f"{test.name}{number}", body) for number in range(2)]


def _preparing(it: Context, gate: str = "") -> tuple[Test, Test]:
    prepares = Test(it.name("prepares"), f"stage.settings.add({it.id!r})\ntime.sleep(0.1)")
    uses = Test(it.name("uses"), f"{gate}if {it.id!r} not in stage.settings: {failure(it)}")
    it.known.needs[uses.name] = prepares.name
    return prepares, uses


@feature(Trait.TWO_WORKERS, Trait.GROWS, weight=3)
def needs_an_earlier_test(it: Context) -> Code:
    return Code(_grouped(it, *_preparing(it, it.pick("", "fakegpu.use()\n"))))


@feature(Trait.WIDTH, weight=2)
def needs_an_earlier_test_and_width(it: Context) -> Code:
    skip, ordinal = f"if {few(it.need())}: pytest.skip('too few')", f"fakegpu.use({it.met() - 1})"
    return Code(_grouped(it, *_preparing(it, f"{it.pick(skip, ordinal)}\n")))


@feature(Trait.TWO_WORKERS)
def needs_a_distant_test(it: Context) -> Code:
    """The earlier test is in another file, or in another kind of worker."""
    prepares, uses = _preparing(it)
    if it.random.random() < 0.5:
        uses.new_file = True
    else:
        it.known.declared.add(prepares.name)
        prepares.marks = (f"accel(devices={it.least})",)
    return Code([prepares, uses])


@feature(Trait.LEARNT, Trait.TWO_WORKERS, Trait.GROWS, weight=4)
def chain(it: Context) -> Code:
    """Each test needs the one before it."""
    names = [it.name(f"link{number}") for number in range(max(it.size, 4))]
    it.known.needs |= dict(zip(names[1:], names, strict=False))
    pause = BRIEF if it.size else "time.sleep(0.05)"
    step = f"{pause}\nassert len(done_{it.id}) == {{}}\ndone_{it.id}.append(1)"
    tests = [Test(name, step.format(number)) for number, name in enumerate(names)]
    return Code(_grouped(it, *tests), module=f"done_{it.id} = []")


def _pollution(it: Context) -> tuple[Test, Test]:
    polluter = Test(it.name("polluter"), f"stage.settings.add({it.id!r})")
    victim = Test(it.name("victim"), f"if {it.id!r} in stage.settings: {failure(it)}")
    it.known.spoilers[victim.name] = polluter.name
    return polluter, victim


@feature(Trait.TWO_WORKERS, weight=2)
def polluted_by_a_later_test(it: Context) -> Code:
    polluter, victim = _pollution(it)
    return Code([victim, *_overtaking(polluter)])


@feature(Trait.GROWS, weight=4)
def polluted_by_an_earlier_test(it: Context) -> Code:
    """A victim that is slow goes first in a run with history, unless its failure counts."""
    polluter, victim = _pollution(it)
    victim.body = it.pick("", "time.sleep(0.2)\n") + victim.body
    victim.new_file = it.random.random() < 0.3
    return Code(_grouped(it, polluter, victim))


@feature(Trait.TWO_WORKERS, weight=2)
def pollution_that_is_undone(it: Context) -> Code:
    """The test that cleans up may go to another worker while the polluter runs."""
    polluter, victim = _pollution(it)
    polluter.body += "\ntime.sleep(0.2)"
    cleans = Test(it.name("cleans"), f"stage.settings.discard({it.id!r})\ntime.sleep(0.3)")
    victim.new_file = it.random.random() < 0.5
    return Code([polluter, cleans, victim])


@feature(Trait.TWO_WORKERS, place=Place.FIRST)
def fork_refused_after_a_later_test(it: Context) -> Code:
    forks = Test(it.name("forks"), f"stage.use_in_a_fork(relay={it.pick('True', 'False')})")
    it.known.spoilers[forks.name] = "test_"
    return Code([forks, *_overtaking(Test(it.name("starts")))])


def _sticky(it: Context, call: str) -> list[Test]:
    error = it.pick("fakegpu.ASSERT", "fakegpu.ILLEGAL_ACCESS")
    culprit = Test(it.name("culprit"), f"fakegpu.use()\nfakegpu.{call}({error})")
    victims = [Test(it.name(f"victim{number}")) for number in range(it.random.randint(1, 2))]
    it.known.poisoner = culprit.name
    it.known.spoilers |= {victim.name: culprit.name for victim in victims}
    return _grouped(it, culprit, *victims)


@feature(place=Place.LATE)
def sticky_fault(it: Context) -> Code:
    return Code(_sticky(it, "fault"))


@feature(place=Place.LATE, weight=2)
def unnoticed_fault(it: Context) -> Code:
    return Code(_sticky(it, "poison"))


@feature(place=Place.LATE)
def unnoticed_fault_under_torch(it: Context) -> Code:
    """A loaded torch can be asked after each test, so no victim has to meet the fault."""
    return Code(_sticky(it, "poison"), module="import torch", files={"torch.py": _TORCH})
