"""Draws the suite of a seed, and says which suites are fair to ask of any runner."""

from __future__ import annotations

from collections.abc import Collection
from random import Random

from fidelity.features import FEATURES
from fidelity.model import Flags, Piece, Place, Pool, Suite, Trait
from fidelity.render import render

FILLER = "passes"
MOST_TESTS = 6
_CLASHES = [
    (Trait.MEMORY, Trait.MEMORY),
    (Trait.DECLARES, Trait.WIDE_SUITE),
    (Trait.FORKS, Trait.STARTS_AT_IMPORT),
    (Trait.ENDS_EARLY, Trait.NEEDS_THE_END),
]


def _can_meet(names: list[str]) -> bool:
    features = [FEATURES[name] for name in names]
    for at, one in enumerate(features):
        for other in features[:at] + features[at + 1 :]:
            if one.place == other.place != Place.ANYWHERE:
                return False
            if any(a in one.traits and b in other.traits for a, b in _CLASHES):
                return False
    return True


def is_fair(suite: Suite) -> bool:
    names = [piece.feature for piece in suite.pieces]
    traits = [FEATURES[name].traits for name in names]
    for at, own in enumerate(traits):
        others_are_calm = all(Trait.CALM in it for it in traits[:at] + traits[at + 1 :])
        one_shape = suite.flags.workers == 1 and others_are_calm
        if Trait.TOGETHER in own and not (suite.flags.dist or one_shape):
            return False
        if Trait.GROUPED in own and not suite.flags.dist:
            return False
        if Trait.WIDE_SUITE in own and suite.pool.size == 1:
            return False
    return bool(names) and _can_meet(names)


def _is_apt(suite: Suite) -> bool:
    """Its features have what they need to make trouble."""
    traits = {trait for piece in suite.pieces for trait in FEATURES[piece.feature].traits}
    pool, flags = suite.pool, suite.flags
    if Trait.TWO_WORKERS in traits and (flags.workers != 2 or flags.dist):
        return False
    apart = flags.dist in (None, "loadgroup") and flags.per_device != 1
    if Trait.NEIGHBOURS in traits and not (apart and (flags.workers or 0) > pool.size):
        return False
    return Trait.WIDTH not in traits or pool.size > 1


def _pool(random: Random) -> Pool:
    cards, nvml = random.randint(1, 4), random.random() < 0.5
    if random.random() < 0.7:
        return Pool(cards, nvml)
    mask = tuple(random.sample(range(cards), random.randint(1, cards)))
    return Pool(cards, nvml, mask, by_uuid=nvml and random.random() < 0.5)


def _flags(random: Random) -> Flags:
    # Starting workers is most of the cost, so few are likelier than many.
    return Flags(
        workers=random.choices([1, 2, 3, None], [8, 8, 2, 1])[0],
        dist=random.choices([None, "loadfile", "loadscope", "loadgroup"], [6, 1, 1, 1])[0],
        per_device=random.choices([None, 1, 2], [6, 1, 1])[0],
    )


def _pieces(random: Random, without: Collection[str]) -> tuple[Piece, ...]:
    choice = sorted(set(FEATURES) - {FILLER, *without})
    while True:
        names = random.sample(choice, min(len(choice), random.choice([1, 2, 2, 3, 3])))
        names += [FILLER] * (len(names) == 1 or random.random() < 0.3)
        random.shuffle(names)
        names.sort(key=lambda name: FEATURES[name].place)
        pieces = tuple(
            Piece(name, random.randrange(10**6), random.random() < 0.4, random.random() < 0.2)
            for name in names
        )
        if _can_meet(names) and render(Suite(Pool(), Flags(), pieces)).tests <= MOST_TESTS:
            return pieces


def generate(seed: int, without: Collection[str] = ()) -> Suite:
    random = Random(seed)
    pieces = _pieces(random, without)
    patience = 300 if random.random() < 0.85 else 0
    while True:
        suite = Suite(_pool(random), _flags(random), pieces)
        patience -= 1
        if is_fair(suite) and (patience < 0 or _is_apt(suite)):
            return suite
