"""Says how a run under `--accel` differs from plain pytest's, beyond the three exceptions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fidelity import hosts
from fidelity.model import Difference, Known
from fidelity.outcome import Outcome, is_red

ABSENT = "absent"


@dataclass
class _Due:
    """The verdicts that `--accel` owes, and the tests that its summary must name for them."""

    verdicts: dict[str, str]
    named: set[str]
    #: A fault was charged to a test, so the run is red whatever the verdicts.
    charged: bool = False


def _due(known: Known, plain: Outcome, ours: Outcome) -> _Due:
    due = _Due(plain.verdicts | hosts.excused(known, plain, ours), set())
    failed = {test for test, verdict in plain.verdicts.items() if verdict == "failed"}
    for test in known.flaky:
        if plain.verdicts.get(test) == "passed":
            due.verdicts[test] = "failed"
            # Without a second attempt nobody has seen that it is flaky.
            if ("lucky", test) in ours.notes:
                due.named.add(test)
    excused = {it: by for it, by in known.polluted.items() if ours.verdicts.get(it) == "passed"}
    for victim, culprit in (known.poisoned | excused).items():
        if victim in failed:
            due.verdicts[victim], due.charged = "passed", True
            due.named.add(culprit)
            if ours.verdicts.get(culprit) == "failed":
                due.verdicts[culprit] = "failed"
    for test, must_pass in known.starved.items():
        if test in failed and (must_pass or ours.verdicts.get(test) == "passed"):
            due.verdicts[test] = "passed"
            # On another card it lacked nothing, and then there is nothing to tell.
            if ("short", test) in ours.notes:
                due.named.add(test)
    for test in known.quarantined:
        if is_red(plain.verdicts.get(test, ABSENT)):
            due.verdicts[test] = "xfailed"
    # The referee is spared the failures of a test whose retries are enough.
    due.named |= {test for test in known.tries if plain.verdicts.get(test) == "passed"}
    return due


def _declared(known: Known, plain: Outcome, ours: Outcome) -> Iterator[Difference]:
    """What retries, the quarantine and gangs owe beside a verdict."""
    for test, tries in known.tries.items():
        if test in plain.verdicts and ours.tries.get(test, 0) < tries:
            yield Difference("not retried often enough, each time in a fresh process", test)
    for test in sorted(known.quarantined & ours.reasons.keys()):
        if "quarantine" not in ours.reasons[test]:
            yield Difference("not said to be quarantined", test)
    for stray, test in known.strays.items():
        if test in plain.verdicts and not ours.has_met(stray):
            yield Difference("collected by some ranks only, and not shown", stray)


def _due_code(known: Known, plain: Outcome, due: _Due) -> int | None:
    if plain.code == known.bad_ending:
        return 1
    if plain.code not in (0, 1) or due.verdicts == plain.verdicts:
        return plain.code
    red = map(is_red, due.verdicts.values())
    shown = [plain.has_met(words) for words in known.shared_teardowns | known.late_errors]
    return int(due.charged or any(red) or any(shown))


def compare(known: Known, plain: Outcome, ours: Outcome) -> Iterator[Difference]:
    if plain.code is None or ours.code is None:
        yield Difference("plain pytest did not end" if plain.code is None else "it did not end")
        return
    # Two runs that both fail to start would agree, whatever the product does.
    if plain.code in (1, 3, 4) and not (plain.verdicts or known.exits):
        yield Difference("plain pytest could not run the suite")
        return
    due = _due(known, plain, ours)
    if known.crashes:
        due.verdicts[known.crashes] = "failed"
    for test in sorted({*due.verdicts, *ours.verdicts}):
        wanted, got = due.verdicts.get(test, ABSENT), ours.verdicts.get(test, ABSENT)
        if got != wanted and test != known.exits:
            yield Difference(f"{got}, not {wanted}", test)
    if known.crashes or known.exits:
        if bool(ours.code) != bool(plain.code):
            yield Difference(f"exit {ours.code}, where plain pytest gave {plain.code}")
    elif ours.code != (code := _due_code(known, plain, due)):
        yield Difference(f"exit {ours.code}, not {code}")
    for test in sorted(due.named):
        if not ours.summary_names(test):
            yield Difference("not named in the summary", test)
    for words in sorted(known.shared_teardowns):
        if plain.has_met(words) != (words in ours.output):
            kind = "not shown" if plain.has_met(words) else "shown only under --accel"
            yield Difference(f"teardown error {kind}", repr(words))
    yield from _declared(known, plain, ours)
    yield from hosts.differences(known, plain, ours)
