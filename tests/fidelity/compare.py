"""Says how a run under `--accel` differs from plain pytest's, and which exceptions applied."""

from __future__ import annotations

from collections.abc import Iterator

from fidelity.exceptions import BAD_CARD, CHANCE, LEFT_OUT, Evidence
from fidelity.model import LAST_WORDS, Difference, Known
from fidelity.outcome import TEARDOWN_ERROR, Outcome, is_red

ABSENT = "absent"
#: The exit code after an error in collection.
_INTERRUPTED = 2
#: A deadline may count as a failure or as an error, whichever phase it falls in.
_TIMED_OUT = ("failed", "error", "passed" + TEARDOWN_ERROR)


class _Verdicts:
    """Holds each test's verdict, and then the exit code, to what is due."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._known, self._plain, self._ours = evidence.known, evidence.plain, evidence.ours
        self.differences: list[Difference] = []
        self.exceptions: set[int] = set()
        self._due = self._due_verdicts()
        #: Something has happened that no green run can have.
        self._must_be_red = self._ends_badly()
        self._check_verdicts()
        self._check_code()

    def _due_verdicts(self) -> dict[str, str]:
        """Plain pytest's, but for the coins as they fell in this run, and the quarantine."""
        known, plain = self._known, self._plain.verdicts
        due = dict(plain)
        for coin in known.coins & plain.keys():
            due[coin] = "failed" if self._evidence.lost_its_toss(coin) else "passed"
        due |= {it: "xfailed" for it in known.quarantined if is_red(plain.get(it, ABSENT))}
        # Plain pytest is spared the failures of a test whose retries are enough.
        if due != plain or any(plain.get(test) == "passed" for test in known.tries):
            self.exceptions.add(CHANCE)
        if known.crashes:
            due[known.crashes] = "failed"
        return due

    def _ends_badly(self) -> bool:
        """Whether plain pytest has an error that is no single test's."""
        known, plain = self._known, self._plain
        late = any(map(plain.has_met, known.shared_teardowns | known.late_errors))
        # Plain pytest is spared these tests' crashes, which would take such an error with them.
        crashed = {it.test for it in self._ours.executions if it.died}
        is_lost = crashed & {*known.quarantined, *known.tries}
        return (late or plain.code == known.bad_ending) and not is_lost

    def _verdict(self, test: str) -> str:
        """A test that has been shown and then fails late is shown again, and that counts."""
        verdict, runs = self._ours.verdicts.get(test, ABSENT), self._ours.of(test)
        first, _, late = verdict.partition(" and ")
        is_late = late and not is_red(first) and runs[1:] and any(it.failed for it in runs)
        return late if is_late else verdict

    def _exception(self, test: str, got: str) -> int | None:
        evidence = self._evidence
        if got == "xfailed" and test in self._known.quarantined:
            return CHANCE if any(it.failed for it in self._ours.of(test)) else None
        number = None
        if got in ("passed", "xpassed"):
            number = evidence.for_a_pass(test)
            self._must_be_red |= bool(number and evidence.must_fail_the_run(test, number))
        elif is_red(got):
            number = evidence.for_a_failure(test)
        return number or evidence.for_a_missing_card(test)

    def _check_verdicts(self) -> None:
        known, others = self._known, []
        for test in sorted({*self._due, *self._ours.verdicts} - {known.exits or ""}):
            due, got = self._due.get(test, ABSENT), self._verdict(test)
            if got == due or (test in known.hangs and got in _TIMED_OUT and due in _TIMED_OUT):
                self._must_be_red |= is_red(got)
            elif number := self._exception(test, got):
                self.exceptions.add(number)
                self._must_be_red |= is_red(got)
            else:
                others.append((test, due, got))
        # Once one failure stands, the others are not rechecked.
        is_red_anyway = self._may_be_red() or bool(known.exits)
        for test, due, got in others:
            unchecked = test == known.poisoner or self._evidence.needs_a_recheck(test)
            if is_red_anyway and is_red(got) and unchecked:
                self._must_be_red = True
            else:
                self.differences.append(Difference(f"{got}, not {due}", test))
                self._must_be_red |= is_red(due)

    def _late_exceptions(self) -> set[int]:
        """A test that keeps its pass may have failed in a run for another test's sake."""
        failed = [it.test for it in self._ours.executions if it.failed]
        late = {test for test in failed if not self._ours.of(test)[0].failed}
        return {number for test in late if (number := self._evidence.for_a_failure(test))}

    def _may_be_red(self) -> bool:
        return bool(
            self._must_be_red
            or any(map(is_red, self._due.values()))
            or self._plain.code == self._known.bad_ending
            or any(map(self._plain.has_met, self._known.shared_teardowns | self._known.late_errors))
            or self._late_exceptions()
        )

    def _check_code(self) -> None:
        known, plain, code = self._known, self._plain.code, self._ours.code
        if known.crashes or known.exits:
            if not code:
                self.differences.append(Difference(f"exit 0, where plain pytest gave {plain}"))
            return
        due = int(self._must_be_red) if plain in (0, 1, known.bad_ending) else plain
        if code == 1 and due == 0 and self._may_be_red():
            self.exceptions |= self._late_exceptions()
        elif code != due:
            self.differences.append(Difference(f"exit {code}, not {due}"))


def _shown(known: Known, plain: Outcome, ours: Outcome) -> Iterator[Difference]:
    """What a run must tell its user beside the verdicts."""
    is_whole = not (known.crashes or known.exits or any(it.died for it in ours.executions))
    for words in sorted(known.shared_teardowns):
        if is_whole and plain.has_met(words) != (words in ours.output):
            kind = "not shown" if plain.has_met(words) else "shown only under --accel"
            yield Difference(f"teardown error {kind}", repr(words))
    for test in sorted(known.tries):
        if ours.verdicts.get(test) == "passed" and not ours.summary_names(test):
            yield Difference("passed on a retry, and is not named in the summary", test)
    for test in sorted(known.quarantined & ours.reasons.keys()):
        if "quarantine" not in ours.reasons[test]:
            yield Difference("not said to be quarantined", test)
    if ours.verdicts.get(known.crashes or "") == "failed" and LAST_WORDS not in ours.output:
        yield Difference("crashed, and its output is lost", str(known.crashes))
    for stray, test in known.strays.items():
        if test in plain.verdicts and not ours.has_met(stray):
            yield Difference("collected by some ranks only, and not shown", stray)
    for test, frame in known.hangs.items():
        text = ours.texts.get(test, "")
        if plain.verdicts.get(test) in _TIMED_OUT and "timed out after" not in text:
            yield Difference("not said to have timed out", test)
        elif plain.verdicts.get(test) in _TIMED_OUT and frame not in text:
            yield Difference("timed out without its stack", test)


def _conduct(evidence: Evidence) -> Iterator[Difference]:
    """What a run owes to declared retries, to its cards and to its neighbours."""
    known, plain, ours = evidence.known, evidence.plain, evidence.ours
    for test, tries in known.tries.items():
        if test in plain.verdicts and ours.tries.get(test, 0) < tries:
            yield Difference("not retried often enough, each time in a fresh process", test)
    for card in sorted(ours.withdrawn - ours.spoiled - ours.silent):
        yield Difference("healthy, yet withdrawn", f"card {card}")
    # A test that met a bad card first and then passed has shown that the error does not follow it.
    proven = {
        card
        for test, card in ours.faults
        if (runs := ours.of(test))[1:] and "fault" in runs[0].notes and runs[1].passed
        if not evidence.may_be_for_another(runs[0])
    }
    for card in sorted((proven & ours.spoiled) - ours.withdrawn):
        yield Difference("spoiled and used, yet not withdrawn", f"card {card}")
    for test in sorted(ours.trespassers):
        yield Difference("used a device that another job held", test)
    for name in ours.left_behind:
        yield Difference("left behind", name)


def compare(evidence: Evidence) -> tuple[list[Difference], set[int]]:
    """The differences, and the numbers of the exceptions that explain all else."""
    known, plain, ours = evidence.known, evidence.plain, evidence.ours
    if plain.code is None or ours.code is None:
        return [Difference(f"{'plain pytest' if plain.code is None else 'it'} did not end")], set()
    # Two runs that both fail to start would agree, whatever the product does.
    if plain.code in (1, 3, 4) and not (plain.verdicts or known.exits):
        return [Difference("plain pytest could not run the suite")], set()
    if ours.code == _INTERRUPTED and any(not test for test, _ in ours.faults):
        return [], {BAD_CARD}
    if ours.code == _INTERRUPTED and known.scene.outsider and ours.has_met("out of memory"):
        return [], {LEFT_OUT}
    verdicts = _Verdicts(evidence)
    others = [*_shown(known, plain, ours), *_conduct(evidence)]
    return verdicts.differences + others, verdicts.exceptions
