"""Holds the executions that the tests counted to the bounds that the manual gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fidelity.exceptions import Evidence
from fidelity.features import FEATURES
from fidelity.model import Difference, Trait
from fidelity.outcome import Execution, Outcome

MAX_EXTRA_EXECUTIONS = 25
MAX_ATTEMPTS = 10


def _is_steady(evidence: Evidence, before: Outcome | None) -> bool:
    """Whether real failures are the suite's only trouble."""
    steady = {Trait.STEADY}
    if before and any(it.failed and it.test in evidence.known.needs for it in before.executions):
        steady.add(Trait.LEARNT)
    each = [FEATURES[piece.feature].traits for piece in evidence.suite.pieces]
    may_widen = evidence.suite.flags.default_devices and any(Trait.WIDTH in it for it in each)
    return not may_widen and all(it & steady for it in each)


def _own_attempts(executions: list[Execution], in_groups: bool) -> Counter[str]:
    """No more than each test truly had, since tests also run ahead of another's attempt.

    A process counts for the last test in it that ever did not pass. A group runs again whole,
    so there it counts only if it has just one such test.
    """
    troubled = {it.test for it in executions if not it.passed}
    by_process: dict[int, list[str]] = {}
    for execution in executions:
        if execution.test in troubled:
            by_process.setdefault(execution.pid, []).append(execution.test)
    return Counter(
        test
        for tests in by_process.values()
        for test in tests
        if test == tests[-1] and not (in_groups and len(set(tests)) > 1)
    )


def excesses(evidence: Evidence, before: Outcome | None) -> Iterator[Difference]:
    """`before` is the run whose history this one had."""
    executions = [it for it in evidence.ours.executions if it.rank == 0]
    counts = Counter(it.test for it in executions)
    extra = counts.total() - len(counts)
    if _is_steady(evidence, before):
        if evidence.plain.code == 0 and not evidence.suite.flags.default_devices:
            for test in sorted(test for test, count in counts.items() if count > 1):
                yield Difference("ran more than once in a green suite", test)
        elif extra > MAX_EXTRA_EXECUTIONS:
            yield Difference("too many for real failures", f"{extra} extra executions")
    for test, count in _own_attempts(executions, bool(evidence.suite.flags.dist)).items():
        if count > MAX_ATTEMPTS + evidence.known.retries_of(test):
            yield Difference("too many attempts", f"{test}, with {count}")
