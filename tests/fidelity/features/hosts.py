"""Troubles of the host: bad cards, other programs on the cards, and tests that never end."""

from __future__ import annotations

import fakedriver

from fidelity.features.table import declared_now_and_then, feature, few, fixture
from fidelity.model import Code, Context, Test, Trait

#: The function of `stage` that a hang's stack must show. Under plain pytest it fails at once.
WAITING = "wait_for_ever"


def _users(it: Context) -> Code:
    """Enough sound tests to reach the host's cards, on shares or on whole devices."""
    marks = (f"parametrize('n', range({it.random.randint(3, 5)}))", *declared_now_and_then(it))
    return Code([Test(it.name("sums"), "stage.compute()", marks, "n")])


def _with_a_test_of_every_card(it: Context, code: Code) -> Code:
    if it.random.random() < 0.3:
        it.known.need_every_card.add(name := it.name("everywhere"))
        code.tests.append(Test(name, f"assert not {few(it.pool.size)}"))
    return code


def _going_bad(it: Context, *faults: str) -> Code:
    """`faults` are methods of the stand-in driver."""
    scene, card, number = it.known.scene, it.card(), it.random.randint(1, 3)
    if it.random.random() < 0.5:
        scene.bad_sums += [(fault, number) for fault in faults]
    else:
        scene.bad_cards += [(fault, card) for fault in faults]
    return _with_a_test_of_every_card(it, _users(it))


@feature(Trait.HOST, Trait.TAKES_A_CARD, weight=2)
def ecc_errors(it: Context) -> Code:
    """On a rig, only the error's text tells."""
    return _going_bad(it, "spoil")


@feature(Trait.HOST, Trait.TAKES_A_CARD, Trait.DRIVER)
def lost_card(it: Context) -> Code:
    return _going_bad(it, "lose")


@feature(Trait.HOST, Trait.TAKES_A_CARD, Trait.DRIVER)
def only_the_driver_tells(it: Context) -> Code:
    """A count of uncorrectable errors is the driver's word only if it rises during the run."""
    number = it.random.randint(1, 3)
    it.known.scene.bad_sums += [("count_errors", number), ("miscompute", number)]
    return _with_a_test_of_every_card(it, _users(it))


@feature(Trait.HOST, Trait.TAKES_A_CARD)
def wrong_results(it: Context) -> Code:
    return _going_bad(it, "miscompute")


@feature(Trait.WIDTH, weight=2)
def bug_in_a_cards_words(it: Context) -> Code:
    words = it.pick(fakedriver.ECC, "GPU has fallen off the bus", "uncorrectable NVLink error")
    body, marks = f"fakegpu.use()\nraise RuntimeError({words!r})", declared_now_and_then(it)
    return Code([Test(it.name(f"bug{n}"), body, marks) for n in range(it.random.randint(1, 2))])


@feature(Trait.HOST, Trait.DRIVER, Trait.TAKES_A_CARD, weight=2)
def outsider(it: Context) -> Code:
    """The larger amount leaves no room even for a context."""
    it.known.scene.outsider = [it.card(), it.random.choice([9000, 16000])]
    return _with_a_test_of_every_card(it, _users(it))


@feature(Trait.HOST, weight=2)
def job_on_a_card(it: Context) -> Code:
    it.known.scene.holder = True
    return _users(it)


@feature(Trait.HOST, Trait.DRIVER, Trait.SLICES)
def job_on_a_slice(it: Context) -> Code:
    it.known.scene.holder = True
    return _users(it)


@feature(Trait.HOST)
def stopped_waiter(it: Context) -> Code:
    it.known.scene.stopped_waiter = True
    return _users(it)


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


@feature(Trait.HOST)
def hang_in_a_test(it: Context) -> Code:
    how = it.pick("sleep", "sleep_in_a_build", "ignore_signals", "wait_for_a_child")
    return _hanging(it, Test(it.name("hangs"), f"fakegpu.use()\nstage.{WAITING}(stage.{how})"))


@feature(Trait.HOST)
def hang_with_the_gil(it: Context) -> Code:
    return _hanging(it, Test(it.name("hangs"), f"stage.{WAITING}(stage.sleep_with_the_gil)"))


def _in_a_fixture(it: Context, body: str) -> Code:
    name = f"peer_{it.id}"
    return _hanging(it, Test(it.name("hangs"), fixtures=name), fixture(name, body))


@feature(Trait.HOST)
def hang_in_a_fixture(it: Context) -> Code:
    return _in_a_fixture(it, f"stage.{WAITING}(stage.sleep)")


@feature(Trait.HOST)
def hang_in_a_teardown(it: Context) -> Code:
    return _in_a_fixture(it, f"yield\nstage.{WAITING}(stage.sleep)")


@feature(Trait.HOST)
def stopped_worker(it: Context) -> Code:
    """A process that keeps stopping itself need not give a stack."""
    return _hanging(it, Test(it.name("stops"), f"stage.{WAITING}(stage.stop)"), frame="")
