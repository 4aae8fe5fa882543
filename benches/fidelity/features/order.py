"""Tests whose verdict depends on those that ran before them in their process."""

from __future__ import annotations

from dataclasses import replace

from fidelity.features.table import feature, few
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
    body = f"{test.body}\ntime.sleep(0.3)"
    return [Test(f"{test.name}{number}", body) for number in range(2)]


def _preparing(it: Context, gate: str = "") -> Code:
    prepares = Test(it.name("prepares"), f"state_{it.id}.append(1)")
    uses = Test(it.name("uses"), f"{gate}assert state_{it.id}")
    return Code(_grouped(it, prepares, uses), module=f"state_{it.id} = []")


@feature(Trait.UNSTEADY, Trait.TOGETHER, Trait.CALM)
def needs_an_earlier_test(it: Context) -> Code:
    return _preparing(it)


@feature(Trait.UNSTEADY, Trait.TWO_WORKERS)
def needs_an_earlier_test_anywhere(it: Context) -> Code:
    """No group need hold the two together."""
    return _preparing(it)


@feature(Trait.UNSTEADY, Trait.GROUPED, Trait.WIDTH)
def needs_an_earlier_test_and_width(it: Context) -> Code:
    return _preparing(it, f"if {few(it.need())}: pytest.skip('too few')\n")


def _pollution(it: Context) -> tuple[Test, Test]:
    polluter = Test(it.name("polluter"), f"stage.settings.add({it.id!r})")
    return polluter, Test(it.name("victim"), f"assert {it.id!r} not in stage.settings")


@feature(Trait.UNSTEADY, Trait.CALM, Trait.TWO_WORKERS)
def polluted_by_a_later_test(it: Context) -> Code:
    polluter, victim = _pollution(it)
    return Code([victim, *_overtaking(polluter)])


@feature(Trait.UNSTEADY, Trait.TOGETHER)
def polluted_by_an_earlier_test(it: Context) -> Code:
    polluter, victim = _pollution(it)
    it.known.polluted[victim.name] = polluter.name
    return Code(_grouped(it, polluter, victim))


@feature(Trait.UNSTEADY, Trait.FORKS, Trait.TWO_WORKERS, place=Place.FIRST)
def fork_refused_after_a_later_test(it: Context) -> Code:
    forks = Test(it.name("forks"), f"stage.use_in_a_fork(relay={it.pick('True', 'False')})")
    return Code([forks, *_overtaking(Test(it.name("starts")))])


def _sticky(it: Context, call: str) -> list[Test]:
    error = it.pick("fakegpu.ASSERT", "fakegpu.ILLEGAL_ACCESS")
    culprit = Test(it.name("culprit"), f"fakegpu.use()\nfakegpu.{call}({error})")
    victims = [Test(it.name(f"victim{number}")) for number in range(it.random.randint(1, 2))]
    it.known.poisoned.update({victim.name: culprit.name for victim in victims})
    return _grouped(it, culprit, *victims)


@feature(Trait.UNSTEADY, place=Place.LAST)
def sticky_fault(it: Context) -> Code:
    return Code(_sticky(it, "fault"))


@feature(Trait.UNSTEADY, Trait.TOGETHER, place=Place.LAST)
def unnoticed_fault(it: Context) -> Code:
    return Code(_sticky(it, "poison"))


@feature(Trait.UNSTEADY, place=Place.LAST)
def unnoticed_fault_under_torch(it: Context) -> Code:
    """A loaded torch can be asked after each test, so no victim has to meet the fault."""
    return Code(_sticky(it, "poison"), module="import torch", files={"torch.py": _TORCH})
