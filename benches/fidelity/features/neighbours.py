"""Others on the host: outsiders, and jobs of accelrun's that hold a device or wait for one."""

from __future__ import annotations

from fidelity.features.table import feature, users
from fidelity.model import Code, Context, Trait


@feature(Trait.HOST, Trait.DRIVER, Trait.TAKES_A_CARD)
def outsider(it: Context) -> Code:
    """The larger amount leaves no room even for a context."""
    it.known.scene.outsider = [it.card(), it.random.choice([9000, 16000])]
    return users(it)


@feature(Trait.HOST, Trait.OTHER_JOB)
def job_on_a_card(it: Context) -> Code:
    it.known.scene.holder = True
    return users(it)


@feature(Trait.HOST, Trait.OTHER_JOB, Trait.DRIVER, Trait.SLICES)
def job_on_a_slice(it: Context) -> Code:
    it.known.scene.holder = True
    return users(it)


@feature(Trait.HOST, Trait.OTHER_JOB)
def stopped_waiter(it: Context) -> Code:
    it.known.scene.stopped_waiter = True
    return users(it)
