"""Runs many suites side by side, keeps those that differ, and remembers which seeds are done."""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from fidelity.features import FEATURES
from fidelity.generate import FILLER
from fidelity.model import Suite
from fidelity.shrink import shrink
from fidelity.trial import Bench, Finding


@dataclass(frozen=True)
class Campaign:
    bench: Bench
    out: Path
    #: The most trials to spend on shrinking one suite.
    trials: int

    @property
    def _log(self) -> Path:
        return self.out / "agreed"

    def agreed(self) -> set[str]:
        """A line for each seed, with its suite, so that a change of the generator is noticed."""
        return set(self._log.read_text().splitlines()) if self._log.exists() else set()

    def forget(self) -> None:
        self._log.unlink(missing_ok=True)

    def _keep(self, seed: int, suite: Suite, finding: Finding, work: Path) -> Path:
        kept = self.out / f"seed-{seed}"
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(work, kept, ignore=shutil.ignore_patterns("locks", "tmp"))
        (kept / "difference").write_text(f"{suite}\n{finding}\n")
        self.bench.leave_script(suite, kept)
        return kept

    def _check(self, seed: int, suite: Suite) -> str | None:
        """The line to print, if it differs."""
        # Outside the repository, whose settings and conftests a suite must not find.
        with tempfile.TemporaryDirectory(prefix="fidelity-") as scratch:
            work = Path(scratch, "work")
            if (first := self.bench.trial(suite, work)) is None:
                shutil.rmtree(self.out / f"seed-{seed}", ignore_errors=True)
                return None
            kept, findings = self._keep(seed, suite, first, work), {suite: first}

            def differs(smaller: Suite) -> bool:
                finding = self.bench.trial(smaller, work)
                kind = first.differences[0].kind
                if finding is None or all(it.kind != kind for it in finding.differences):
                    return False
                findings[smaller] = finding
                self._keep(seed, smaller, finding, work)
                return True

            small = shrink(suite, differs, self.trials)
        return f"seed {seed} [{small}] {findings[small]} -> {kept / 'rerun.sh'}"

    def run(self, suites: Mapping[int, Suite], jobs: int) -> int:
        """Gives the number of suites that differ."""
        differing, done = 0, self.agreed()
        lines = {seed: f"{seed} {suite!r}" for seed, suite in suites.items()}
        executor = ThreadPoolExecutor(jobs)
        try:
            seeds = {
                executor.submit(self._check, seed, suite): seed
                for seed, suite in suites.items()
                if lines[seed] not in done
            }
            for future in as_completed(seeds):
                if (line := future.result()) is not None:
                    differing += 1
                    print(line, flush=True)
                else:
                    with self._log.open("a") as log:
                        print(lines[seeds[future]], file=log)
        finally:
            executor.shutdown(cancel_futures=True)
        return differing


def coverage(suites: Collection[Suite]) -> str:
    drawn = [sorted({it.feature for it in suite.pieces} - {FILLER}) for suite in suites]
    counts = Counter(itertools.chain.from_iterable(drawn))
    pairs = {pair for names in drawn for pair in itertools.combinations(names, 2)}
    names = sorted(set(FEATURES) - {FILLER})
    listing = ", ".join(f"{name} {counts[name]}" for name in names)
    return f"{listing}\n{len(pairs)} of {len(names) * (len(names) - 1) // 2} pairs of features"
