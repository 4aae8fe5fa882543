"""Cards that are bad from the start or go bad in a run, and tests that only say so."""

from __future__ import annotations

import fakedriver

from fidelity.features.table import feature, users
from fidelity.model import Code, Context, Test, Trait

_SPOILS = (Trait.HOST, Trait.SPOILS, Trait.TAKES_A_CARD)


def _going_bad(it: Context, *faults: str) -> Code:
    """`faults` are methods of the stand-in driver."""
    scene = it.known.scene
    scene.faults = list(faults)
    if it.random.random() < 0.5:
        scene.bad_at_use = it.random.randint(1, 3)
    else:
        scene.bad_card = it.card()
    code = users(it)
    # A card that is lost from the start was never in the pool, so such a test would be skipped.
    is_withdrawn = it.sound == it.pool.size - 1 and (scene.bad_at_use or "lose" not in faults)
    if is_withdrawn and it.pool.nvml and it.may_declare and it.random.random() < 0.3:
        it.known.need_every_card.add(name := it.name("everywhere"))
        code.tests.append(Test(name, marks=(f"accel(devices={it.pool.size})",)))
    return code


@feature(*_SPOILS)
def ecc_errors(it: Context) -> Code:
    """On a rig, only the error's text tells."""
    return _going_bad(it, "spoil")


@feature(*_SPOILS, Trait.DRIVER)
def lost_card(it: Context) -> Code:
    return _going_bad(it, "lose")


@feature(*_SPOILS, Trait.DRIVER)
def only_the_driver_tells(it: Context) -> Code:
    return _going_bad(it, "remap", "miscompute")


@feature(*_SPOILS, Trait.SILENT)
def wrong_results(it: Context) -> Code:
    # A single test may pass as one that needs more devices, and then the card stays.
    it.known.witnesses = 2
    return _going_bad(it, "miscompute")


@feature(*_SPOILS, Trait.SILENT)
def wrong_result_for_one_test(it: Context) -> Code:
    """Whichever card the test meets first is bad, and no other test shows it."""
    it.known.witnesses = 2
    it.known.scene.faults, it.known.scene.bad_at_use = ["miscompute"], 1
    marks = ("accel(devices=1)",) * (it.may_declare and it.random.random() < 0.5)
    return Code([Test(it.name("sums"), "stage.compute()", marks)])


@feature(Trait.SEVERAL_CARDS)
def bug_in_a_cards_words(it: Context) -> Code:
    words = it.pick(fakedriver.ECC, "GPU has fallen off the bus", "uncorrectable NVLink error")
    marks = ("accel(devices=1)",) * (it.may_declare and it.random.random() < 0.5)
    body = f"fakegpu.use()\nraise RuntimeError({words!r})"
    return Code([Test(it.name(f"bug{n}"), body, marks) for n in range(it.random.randint(1, 2))])
