"""Draws the suite of a seed, and says which suites can be staged."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from random import Random

from fidelity.features import FEATURES
from fidelity.features.table import FILLER
from fidelity.model import Flags, Piece, Place, Pool, Suite, Trait
from fidelity.render import render, sound_devices, traits

MAX_TESTS = 200
SHARE_OF_TROUBLED_HOSTS = 0.15
SHARE_WITH_OWN_REFEREE = 0.15
SHARE_WITH_ONE_DEVICE = 0.45
SHARE_RUN_TWICE = 0.4
#: How often a piece has many tests, where its feature is best so and where it is not.
SHARE_GROWN, SHARE_PADDED = 0.45, 0.03


def _can_meet(names: list[str]) -> bool:
    features = [FEATURES[name] for name in names]
    places = [it.place for it in features if it.place != Place.ANYWHERE]
    found = {trait for it in features for trait in it.traits}
    if Trait.SUITE_OF_RANKS in found:
        return sum(Trait.ON_ANY_RANK not in it.traits for it in features) == 1
    # Only a rig has unlike cards, and a pool of slices has no second card.
    no_host = [{Trait.UNLIKE, Trait.DRIVER}, {Trait.SLICES, Trait.TAKES_A_CARD}]
    return len(set(places)) == len(places) and not any(it <= found for it in no_host)


def is_fair(suite: Suite) -> bool:
    """Its features can be in one suite, and its pool is one that they can be staged on."""
    found, pool = set(traits(suite)), suite.pool
    return (
        bool(suite.pieces)
        and _can_meet([piece.feature for piece in suite.pieces])
        and (pool.nvml or Trait.DRIVER not in found)
        and (Trait.SLICES in found) == bool(pool.slices)
        and (any(map(pool.is_unlike_the_first, pool.in_view)) or Trait.UNLIKE not in found)
        and sound_devices(suite) >= 1
    )


def _is_apt(suite: Suite) -> bool:
    """Its features have what they need to make trouble."""
    found, pool, flags = traits(suite), suite.pool, suite.flags
    if Trait.TWO_WORKERS in found and (flags.workers == 1 or flags.dist):
        return False
    apart = flags.dist in (None, "loadgroup") and flags.per_device != 1
    if Trait.NEIGHBOURS in found and not (apart and (flags.workers or 0) > pool.size):
        return False
    return sound_devices(suite) > 1 or Trait.WIDTH not in found


def _pool(random: Random, found: Collection[Trait]) -> Pool:
    if Trait.SLICES in found:
        return Pool(nvml=True, slices=random.randint(2, 3))
    pool = Pool(cards := random.randint(1, 4), nvml=random.random() < 0.5)
    if Trait.UNLIKE in found:
        pool = Pool(cards, older=tuple(n for n in range(cards) if random.random() < 0.5))
    if random.random() < 0.7:
        return pool
    mask = tuple(random.sample(range(cards), random.randint(1, cards)))
    return replace(pool, mask=mask, by_uuid=pool.nvml and random.random() < 0.5)


def _flags(random: Random, default_devices: int | None) -> Flags:
    # Starting workers is most of the cost, so few are likelier than many.
    return Flags(
        workers=random.choices([1, 2, 3, None], [6, 10, 2, 1])[0],
        dist=random.choices([None, "loadfile", "loadscope", "loadgroup"], [9, 1, 1, 1])[0],
        per_device=random.choices([None, 1, 2], [6, 1, 1])[0],
        default_devices=default_devices,
        recheck="skips" if random.random() < 0.04 else None,
    )


def _names(random: Random, without: Collection[str], troubled: bool) -> list[str]:
    choice = sorted(set(FEATURES) - {FILLER, *without})
    troubles = [name for name in choice if Trait.HOST in FEATURES[name].traits]
    special = [name for name in choice if Trait.OWN_REFEREE in FEATURES[name].traits]
    others = [name for name in choice if name not in troubles + special]
    kinds = [troubles] * troubled + [special] * (random.random() < SHARE_WITH_OWN_REFEREE)
    # A second trouble, or a second feature with a referee of its own.
    kinds += kinds[:1] * (random.random() < 0.25)
    kinds += [others] * (random.choice([1, 2, 2, 3, 3]) - len(kinds))
    while True:
        drawn = [
            random.choices(kind, [FEATURES[name].weight for name in kind])[0]
            for kind in (it or choice for it in kinds)
        ]
        if ranked := [name for name in drawn if Trait.SUITE_OF_RANKS in FEATURES[name].traits]:
            drawn = ranked + [it for it in drawn if Trait.ON_ANY_RANK in FEATURES[it].traits]
        if _can_meet(names := list(dict.fromkeys(drawn))):
            names += [FILLER] * (len(names) == 1 or random.random() < 0.3)
            random.shuffle(names)
            return sorted(names, key=lambda name: FEATURES[name].place)


def _piece(random: Random, name: str) -> Piece:
    share = SHARE_GROWN if Trait.GROWS in FEATURES[name].traits else SHARE_PADDED
    size = random.choice([12, 30, 30, 60, 100, 199]) * (random.random() < share)
    return Piece(name, random.randrange(10**6), random.random() < 0.4, random.random() < 0.2, size)


def generate(
    seed: int,
    without: Collection[str] = (),
    troubled: bool | None = None,
    default: str | None = None,
) -> Suite:
    """The seed decides whether the host is `troubled`, and the `default`, unless they are given."""
    random = Random(seed)
    by_chance, twice = random.random() < SHARE_OF_TROUBLED_HOSTS, random.random() < SHARE_RUN_TWICE
    drawn_default = "1" if random.random() < SHARE_WITH_ONE_DEVICE else "all"
    default_devices = 1 if (default or drawn_default) == "1" else None
    names = _names(random, without, by_chance if troubled is None else troubled)
    found = {trait for name in names for trait in FEATURES[name].traits}
    patience = 300 if random.random() < 0.8 else 0
    while True:
        pieces = tuple(_piece(random, name) for name in names)
        suite = Suite(_pool(random, found), _flags(random, default_devices), pieces, twice)
        patience -= 1
        if is_fair(suite) and (patience < 0 or _is_apt(suite)) and render(suite).tests <= MAX_TESTS:
            return suite
