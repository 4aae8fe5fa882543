"""What a run owes on a troubled host: the right cards withdrawn, and its neighbours left alone."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fidelity.model import Difference, Known
from fidelity.outcome import TEARDOWN_ERROR, Outcome, card_number

_TIMED_OUT = ("failed", "error", "passed" + TEARDOWN_ERROR)


def _witnesses(plain: Outcome, ours: Outcome) -> set[str]:
    """The sound tests that met a bad card."""
    met = {test for kind, test in ours.notes if kind == "fault"}
    return {test for test in met if plain.verdicts.get(test) == "passed"}


def _named_cards(ours: Outcome) -> set[int]:
    """Those on which, as the summary says, a test failed only ahead of another test's retry."""
    lists = re.findall(r"ahead of another test's retry:\n((?:  .*\n)+)", ours.output)
    leases = re.findall(r", on (.*?): ", "".join(lists))
    return {card_number(device) for lease in leases for device in lease.split(", ")}


def excused(known: Known, plain: Outcome, ours: Outcome) -> dict[str, str]:
    """The verdicts that may stand in for the referee's, by test."""
    allowed = {}
    # A deadline may count as a failure or as an error, whichever phase it falls in.
    for test in known.hangs.keys() & plain.verdicts.keys():
        if plain.verdicts[test] in _TIMED_OUT and ours.verdicts.get(test) in _TIMED_OUT:
            allowed[test] = ours.verdicts[test]
    for test in known.need_every_card:
        if ours.withdrawn and "withdrawn" in ours.texts.get(test, ""):
            allowed[test] = "error" if ours.verdicts.get(test) == "error" else "failed"
    return allowed


def differences(known: Known, plain: Outcome, ours: Outcome) -> Iterator[Difference]:
    for card in sorted(ours.withdrawn - ours.spoiled):
        yield Difference("healthy, yet withdrawn", f"card {card}")
    if len(_witnesses(plain, ours)) >= known.witnesses:
        for card in sorted(ours.spoiled - ours.withdrawn - _named_cards(ours)):
            yield Difference("spoiled and used, yet not withdrawn", f"card {card}")
    for test, frame in known.hangs.items():
        text = ours.texts.get(test, "")
        if plain.verdicts.get(test) in _TIMED_OUT and "timed out after" not in text:
            yield Difference("not said to have timed out", test)
        elif plain.verdicts.get(test) in _TIMED_OUT and frame not in text:
            yield Difference("timed out without its stack", test)
    for test in sorted(ours.trespassers):
        yield Difference("used a device that another job held", test)
    for name in ours.left_behind:
        yield Difference("left behind", name)
