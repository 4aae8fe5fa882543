"""Makes a suite smaller for as long as it still differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from fidelity.generate import is_fair
from fidelity.model import Pool, Suite


def _smaller(suite: Suite) -> Iterator[Suite]:
    """Those that take away the most come first."""
    pieces, pool, flags = suite.pieces, suite.pool, suite.flags
    for at in range(len(pieces)):
        yield replace(suite, pieces=pieces[:at] + pieces[at + 1 :])
    for size in (0, max(piece.size for piece in pieces) // 2):
        yield replace(suite, pieces=tuple(replace(it, size=min(it.size, size)) for it in pieces))
    yield replace(suite, flags=replace(flags, dist=None, per_device=None, recheck=None))
    yield replace(suite, flags=replace(flags, per_device=None))
    for workers in range(1, flags.workers or 3):
        yield replace(suite, flags=replace(flags, workers=workers))
    for cards in range(1, min(pool.size, 2) + 1):
        yield replace(suite, pool=Pool(cards))
    yield replace(suite, pool=replace(pool, cards=pool.size, mask=None, by_uuid=False))
    flat = tuple(replace(piece, new_file=False, in_class=False) for piece in pieces)
    yield replace(suite, pieces=flat)


def shrink(suite: Suite, differs: Callable[[Suite], bool], trials: int) -> Suite:
    tried = {suite}
    while len(tried) <= trials:
        candidate = next((it for it in _smaller(suite) if it not in tried and is_fair(it)), None)
        if candidate is None:
            break
        tried.add(candidate)
        if differs(candidate):
            suite = candidate
    return suite
