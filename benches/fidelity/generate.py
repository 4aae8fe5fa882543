"""Draws the suite of a seed, and says which suites are fair to ask of any runner."""

from __future__ import annotations

from collections.abc import Collection
from random import Random

from fidelity.features import FEATURES
from fidelity.model import Flags, Piece, Place, Pool, Suite, Trait
from fidelity.render import render, sound_devices, traits

FILLER = "passes"
#: The test bug that is likeliest to cost a healthy card, and so is often drawn beside a trouble.
BUG = "bug_in_a_cards_words"
MOST_TESTS = 6
SHARE_OF_TROUBLED_HOSTS = 0.2
SHARE_WITH_OWN_REFEREE = 0.25
_CLASHES = [
    (Trait.MEMORY, Trait.MEMORY),
    (Trait.DECLARES, Trait.WIDE_SUITE),
    (Trait.FORKS, Trait.STARTS_AT_IMPORT),
    (Trait.ENDS_EARLY, Trait.NEEDS_THE_END),
    (Trait.CRASHES, Trait.AT_EXIT),
    (Trait.HANGS, Trait.HANGS),
    (Trait.HANGS, Trait.NEEDS_THE_END),
    (Trait.OTHER_JOB, Trait.OTHER_JOB),
    (Trait.SLICES, Trait.TAKES_A_CARD),
    (Trait.SLICES, Trait.WIDE_SUITE),
    (Trait.SPOILS, Trait.SPOILS),
    (Trait.SPOILS, Trait.ENDS_EARLY),
    (Trait.SPOILS, Trait.UNSTEADY),
    (Trait.SILENT, Trait.WIDE_SUITE),
    (Trait.TAKES_A_CARD, Trait.STARTS_AT_IMPORT),
    (Trait.GANG, Trait.STARTS_AT_IMPORT),
    (Trait.RETRIES_ALL, Trait.UNSTEADY),
    (Trait.RETRIES_ALL, Trait.HANGS),
]


def _can_meet(names: list[str]) -> bool:
    features = [FEATURES[name] for name in names]
    for at, one in enumerate(features):
        for other in features[:at] + features[at + 1 :]:
            if one.place == other.place != Place.ANYWHERE:
                return False
            if any(a in one.traits and b in other.traits for a, b in _CLASHES):
                return False
            if Trait.SUITE_OF_RANKS in one.traits and Trait.ON_ANY_RANK not in other.traits:
                return False
    return True


def _has_its_host(suite: Suite) -> bool:
    found, pool = set(traits(suite)), suite.pool
    if (Trait.DRIVER in found and not pool.nvml) or (Trait.SLICES in found) != bool(pool.slices):
        return False
    is_wide = not found.isdisjoint({Trait.WIDTH, Trait.WIDE_SUITE})
    return Trait.TAKES_A_CARD not in found or sound_devices(suite) >= 1 + is_wide


def is_fair(suite: Suite) -> bool:
    names = [piece.feature for piece in suite.pieces]
    each = [FEATURES[name].traits for name in names]
    for at, own in enumerate(each):
        others_are_calm = all(Trait.CALM in it for it in each[:at] + each[at + 1 :])
        one_shape = suite.flags.workers == 1 and others_are_calm
        if Trait.TOGETHER in own and not (suite.flags.dist or one_shape):
            return False
        if Trait.GROUPED in own and not suite.flags.dist:
            return False
        if Trait.WIDE_SUITE in own and suite.pool.size == 1:
            return False
    return bool(names) and _can_meet(names) and _has_its_host(suite)


def _is_apt(suite: Suite) -> bool:
    """Its features have what they need to make trouble."""
    found, pool, flags = traits(suite), suite.pool, suite.flags
    if Trait.TWO_WORKERS in found and (flags.workers != 2 or flags.dist):
        return False
    apart = flags.dist in (None, "loadgroup") and flags.per_device != 1
    if Trait.NEIGHBOURS in found and not (apart and (flags.workers or 0) > pool.size):
        return False
    return pool.size > 1 or not (Trait.WIDTH in found or Trait.SEVERAL_CARDS in found)


def _pool(random: Random, sliced: bool) -> Pool:
    if sliced:
        return Pool(nvml=True, slices=random.randint(2, 3))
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


def _is_small(suite: Suite) -> bool:
    return render(suite).tests <= MOST_TESTS


def _pieces(
    random: Random, without: Collection[str], troubled: bool, refereed: bool
) -> tuple[Piece, ...]:
    choice = sorted(set(FEATURES) - {FILLER, *without})
    troubles = [name for name in choice if Trait.HOST in FEATURES[name].traits]
    special = [name for name in choice if Trait.OWN_REFEREE in FEATURES[name].traits]
    others = [name for name in choice if name not in troubles + special]
    # Drawn once, so that a trouble which clashes with much is as common as any.
    troubled = bool(troubles) and (troubled or not (others or special))
    first = [random.choice(troubles)] if troubled else []
    special = [name for name in special if _can_meet([*first, name])]
    refereed = bool(special) and (refereed or not others)
    first += [random.choice(special)] if refereed else []
    while True:
        count = max(random.choice([1, 2, 2, 3, 3]) - len(first), 0)
        names = random.sample(others, min(len(others), count))
        if refereed and random.random() < 0.3:
            names[-1:] = [random.choice(special)]
        elif troubled and random.random() < 0.3:
            names[:1] = [
                BUG if BUG in others and random.random() < 0.4 else random.choice(troubles)
            ]
        names = list(dict.fromkeys([*first, *names]))
        names += [FILLER] * (len(names) == 1 or random.random() < 0.3)
        random.shuffle(names)
        names.sort(key=lambda name: FEATURES[name].place)
        pieces = tuple(
            Piece(name, random.randrange(10**6), random.random() < 0.4, random.random() < 0.2)
            for name in names
        )
        if _can_meet(names) and _is_small(Suite(Pool(4, nvml=True), Flags(), pieces)):
            return pieces


def generate(seed: int, without: Collection[str] = (), troubled: bool | None = None) -> Suite:
    """`troubled` says whether the host has a trouble; by default the seed decides."""
    random = Random(seed)
    by_chance = random.random() < SHARE_OF_TROUBLED_HOSTS
    # From a source of its own, so that the share can change and the other seeds keep their suites.
    refereed = Random(f"referee {seed}").random() < SHARE_WITH_OWN_REFEREE
    pieces = _pieces(random, without, by_chance if troubled is None else troubled, refereed)
    sliced = any(Trait.SLICES in FEATURES[piece.feature].traits for piece in pieces)
    patience = 300 if random.random() < 0.85 else 0
    while True:
        suite = Suite(_pool(random, sliced), _flags(random), pieces)
        patience -= 1
        if is_fair(suite) and (patience < 0 or _is_apt(suite)) and _is_small(suite):
            return suite
