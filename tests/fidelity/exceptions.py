"""The manual's nine exceptions to plain pytest's exit code, each with the evidence that it needs.

The evidence is the suite's model and what the tests recorded. It is never accelrun's own account.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from fidelity.model import Known, Suite
from fidelity.outcome import Execution, Outcome

SEPARATED, FEWER_DEVICES, KEPT_MEMORY, CHANCE = 1, 2, 3, 4
DISTANT_ORDER, CLASH, BAD_CARD, LEFT_OUT, SIGN_AND_ORDER = 5, 6, 7, 8, 9
EXCEPTIONS = {
    SEPARATED: "passed apart from the test that spoils it",
    FEWER_DEVICES: "passed on fewer devices",
    KEPT_MEMORY: "only lacked memory that earlier tests kept",
    CHANCE: "chance, declared retries or quarantine",
    DISTANT_ORDER: "depends on a test beyond a recheck's reach",
    CLASH: "clashed with a neighbour, with no known sign",
    BAD_CARD: "a silently wrong card, an error with no way round, or too few cards left",
    LEFT_OUT: "a recheck or retry that a flag or an outsider prevented",
    SIGN_AND_ORDER: "needs earlier tests, and also met a known sign",
}
#: How many of its worker's earlier tests a replay has.
REPLAYED_TESTS = 50
#: How many of its file's first tests a short reference has, and how many of the nearest.
AT_EACH_END = 10
#: The tosses of a recheck that ends in a pass, of which the first is a reference's.
_THROUGH_A_RECHECK = [True, False, True, False, True, False, True]
#: The known signs that the stand-in runtime raises.
_SIGN = re.compile("invalid device ordinal|out of memory|ECC|unknown error|device-side|illegal mem")


@dataclass(frozen=True)
class Evidence:
    """One run under `--accel`, with all that is known apart from it."""

    suite: Suite
    known: Known
    plain: Outcome
    ours: Outcome

    def _failures(self, test: str) -> list[Execution]:
        return [it for it in self.ours.of(test) if it.failed]

    def _file(self, test: str) -> str:
        return next((it.file for it in self.plain.of(test)), "")

    def _spoilers(self, execution: Execution) -> list[str]:
        prefix = self.known.spoilers.get(execution.test)
        return [it for it in execution.earlier if prefix and it.startswith(prefix)]

    def _is_narrow(self, execution: Execution) -> bool:
        return execution.seen < self.suite.pool.size

    def may_be_for_another(self, execution: Execution) -> bool:
        """Its process began after a later test of its file had failed, as a reference does."""
        executions, order = self.ours.executions, [it.test for it in self.plain.executions]
        start = next(at for at, it in enumerate(executions) if it.pid == execution.pid)
        later = order[order.index(execution.test) + 1 :] if execution.test in order else []
        return any(
            it.failed and it.file == execution.file and it.test in later
            for it in executions[:start]
        )

    def _tosses(self, test: str) -> list[Execution]:
        return [it for it in self.ours.of(test) if it.notes & {"won", "lost"}]

    def lost_its_toss(self, test: str) -> bool:
        """Whether a coin's first toss was lost, of those that were surely for its own verdict."""
        tosses = self._tosses(test)
        own = [it for it in tosses if not self.may_be_for_another(it)]
        return bool(tosses) and all("lost" in it.notes for it in own[:1] or tosses)

    def _got_through_a_recheck(self, test: str) -> bool:
        tosses = self._tosses(test)[1:]
        length = len(_THROUGH_A_RECHECK)
        return any(
            ["won" in it.notes for it in some] == _THROUGH_A_RECHECK
            and len({it.pid for it in some}) == length
            for some in (tosses[at : at + length] for at in range(len(tosses)))
        )

    def _passed_with_its_file(self, test: str) -> bool:
        """A coin was lost apart from its file, which another test has shown to need its order."""
        runs, file = self.ours.of(test), self._file(test)
        mates = [it for it in self.ours.executions if it.file == file]
        before = {it for run in self.plain.of(test) for it in run.earlier if self._file(it) == file}
        return (
            test in self.known.coins
            and any(it.failed and self._is_unprepared(it) for it in mates)
            and any("lost" in it.notes and not before <= set(it.earlier) for it in runs)
            and any("won" in it.notes for it in runs[1:])
        )

    def _passed_on_a_retry(self, test: str) -> bool:
        runs = self.ours.of(test)
        failed_first = bool(runs) and runs[0].failed
        return failed_first and self.known.retries_of(test) > 0 and any(it.passed for it in runs)

    def _may_see(self, test: str) -> int:
        """The fewest devices that the flags, the test's marker or the host can leave it."""
        if self.suite.flags.default_devices or test in self.known.declared:
            return 1
        scene = self.known.scene
        return self.suite.pool.size - len(self.ours.spoiled) - bool(scene.outsider) - scene.holder

    def _as_in_plain_pytest(self, execution: Execution) -> bool:
        """It failed just as it does there."""
        return execution.failed and any(
            it.failed and it.error == execution.error for it in self.plain.of(execution.test)
        )

    def _passed(self, execution: Execution) -> bool:
        """The error of a shared teardown is not that of the test which happens to end it."""
        shared = self.known.shared_teardowns
        return execution.passed or any(execution.error.endswith(words) for words in shared)

    def for_a_pass(self, test: str) -> int | None:
        """The exception under which a test may pass, although it does not under plain pytest."""
        by_chance = self._passed_on_a_retry, self._got_through_a_recheck, self._passed_with_its_file
        if any(has_happened(test) for has_happened in by_chance):
            return CHANCE
        runs = self.ours.of(test)
        if (at := next((at for at, it in enumerate(runs) if self._passed(it)), None)) is None:
            return None
        if any("kept" in it.notes for it in self.plain.of(test)):
            return KEPT_MEMORY
        is_poisoned = self.known.poisoner and self.known.spoilers.get(test) == self.known.poisoner
        if any(map(self._as_in_plain_pytest, runs[:at])) and not is_poisoned:
            return None
        if test in self.known.spoilers and not self._spoilers(runs[at]):
            return SEPARATED
        is_fewer = self._may_see(test) <= runs[at].seen < self.suite.pool.size
        return FEWER_DEVICES if test in self.known.adapting and is_fewer else None

    def must_fail_the_run(self, test: str, exception: int) -> bool:
        """Whether a test that passed under an exception was also seen to fail as it should."""
        # A reference with the whole file, which settles a late failure, has no other file's tests.
        spoiler = self.known.spoilers.get(test, test)
        within_reach = spoiler == self.known.poisoner or self._file(spoiler) == self._file(test)
        witnessed = any(map(self._as_in_plain_pytest, self.ours.of(test)))
        return exception in (SEPARATED, FEWER_DEVICES) and within_reach and witnessed

    def _is_unprepared(self, execution: Execution) -> bool:
        needed = self.known.needs.get(execution.test)
        prepared = any(it.pid == execution.pid and it.passed for it in self.ours.of(needed or ""))
        return needed is not None and not (prepared and needed in execution.earlier)

    def _is_beyond_reach(self, failure: Execution) -> bool:
        test, declared = failure.test, self.known.declared
        if self._is_unprepared(failure):
            needed = self.known.needs[test]
            earlier = [it for run in self.plain.of(test)[:1] for it in run.earlier]
            own = [it.partition("[")[0] for it in earlier if self._file(it) == failure.file]
            between = list(dict.fromkeys(own))[AT_EACH_END:-AT_EACH_END]
            is_unlike = (needed in declared) != (test in declared)
            return self._file(needed) != failure.file or needed in between or is_unlike
        spoilers = self._spoilers(failure)
        if spoilers and not set(spoilers) & set(failure.earlier[-REPLAYED_TESTS:]):
            return True
        before = {it for run in self.plain.of(test) if not run.failed for it in run.earlier}
        return any(it in before and self._file(it) != failure.file for it in spoilers)

    def for_a_missing_card(self, test: str) -> int | None:
        """The exception under which a test may end in any way, as the cards it needs are gone."""
        runs = self.ours.of(test)
        lacked_a_card = test in self.known.need_every_card and all(map(self._is_narrow, runs[-1:]))
        pool = self.suite.pool
        alike = {it for it in pool.in_view if not pool.is_unlike_the_first(it)}
        lacked_a_model = alike <= self.ours.spoiled and any("unlike" in it.notes for it in runs)
        if self.ours.spoiled and (lacked_a_card or lacked_a_model):
            return BAD_CARD
        was_kept_out = lacked_a_card or any("outsider" in it.notes for it in runs[-1:])
        return LEFT_OUT if self.known.scene.outsider and was_kept_out else None

    def for_a_failure(self, test: str) -> int | None:
        """The exception under which a test may fail, although it does not under plain pytest."""
        failures = self._failures(test)
        met = {card for name, card in self.ours.faults if name == test}
        if any("lost" in it.notes for it in failures):
            return CHANCE
        followed = len({it.first for it in failures if "fault" in it.notes}) > 1
        if met & self.ours.silent or followed:
            return BAD_CARD
        if test in self.known.signless and any(
            it.notes & {"crowded", "outsider"} for it in failures
        ):
            return CLASH
        if any(map(self._is_beyond_reach, failures)):
            return DISTANT_ORDER
        for failure, after in zip(self.ours.of(test), self.ours.of(test)[1:], strict=False):
            if _SIGN.search(failure.error) and after.failed and self._is_unprepared(after):
                return SIGN_AND_ORDER
        return LEFT_OUT if self.suite.flags.recheck and self.needs_a_recheck(test) else None

    def needs_a_recheck(self, test: str) -> bool:
        """It failed for its order or for too few devices, which only a recheck can show."""
        return any(
            self._is_unprepared(it)
            or self._spoilers(it)
            or (test in self.known.signless and "kept" in it.notes)
            or (self._is_narrow(it) and "fault" not in it.notes and not _SIGN.search(it.error))
            for it in self._failures(test)
        )
