"""Runs many suites side by side, keeps those that differ, and remembers which seeds are done."""

from __future__ import annotations

import itertools
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from fidelity.exceptions import EXCEPTIONS
from fidelity.features import FEATURES
from fidelity.features.table import FILLER
from fidelity.model import Suite
from fidelity.outcome import records
from fidelity.shrink import shrink
from fidelity.trial import Bench, Result


@dataclass(frozen=True)
class Campaign:
    bench: Bench
    out: Path
    #: The most trials to spend on shrinking one suite.
    trials: int

    @property
    def _log(self) -> Path:
        return self.out / "agreed"

    def _agreed(self) -> dict[str, list[int]]:
        """The exceptions of each suite that has agreed. A changed generator gives other keys."""
        return dict(records(self._log))

    def forget(self) -> None:
        self._log.unlink(missing_ok=True)

    def _keep(self, seed: int, suite: Suite, result: Result, work: Path) -> Path:
        kept = self.out / f"seed-{seed}"
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(work, kept, ignore=shutil.ignore_patterns("locks", "tmp"))
        (kept / "difference").write_text(f"{suite}\n{result}\n")
        self.bench.leave_script(suite, kept)
        return kept

    def _check(self, seed: int, suite: Suite) -> Result:
        """Prints a line if the suite differs."""
        # Outside the repository, whose settings and conftests a suite must not find.
        with tempfile.TemporaryDirectory(prefix="fidelity-") as scratch:
            work = Path(scratch, "work")
            if not (first := self.bench.trial(suite, work)).differences:
                shutil.rmtree(self.out / f"seed-{seed}", ignore_errors=True)
                return first
            kept, results = self._keep(seed, suite, first, work), {suite: first}

            def differs(smaller: Suite) -> bool:
                result = self.bench.trial(smaller, work)
                if all(it.kind != first.differences[0].kind for it in result.differences):
                    return False
                results[smaller] = result
                self._keep(seed, smaller, result, work)
                return True

            small = shrink(suite, differs, self.trials)
        print(f"seed {seed} [{small}] {results[small]} -> {kept / 'rerun.sh'}", flush=True)
        return first

    def run(self, suites: Mapping[int, Suite], jobs: int) -> dict[int, Result]:
        agreed, keys = self._agreed(), {seed: f"{seed} {it!r}" for seed, it in suites.items()}
        results = {
            seed: Result(exceptions=set(agreed[key])) for seed, key in keys.items() if key in agreed
        }
        executor = ThreadPoolExecutor(jobs)
        try:
            seeds = {
                executor.submit(self._check, seed, suite): seed
                for seed, suite in suites.items()
                if seed not in results
            }
            for future in as_completed(seeds):
                result = results[seeds[future]] = future.result()
                if not result.differences:
                    with self._log.open("a") as log:
                        print(json.dumps([keys[seeds[future]], [*result.exceptions]]), file=log)
        finally:
            executor.shutdown(cancel_futures=True)
        return results


def tally(suites: Mapping[int, Suite], results: Mapping[int, Result]) -> str:
    """A suite counts under each exception that it met, and only if it did not differ."""
    lines = []
    for default in (None, 1):
        own = [results[seed] for seed, it in suites.items() if it.flags.default_devices == default]
        differing = sum(bool(it.differences) for it in own)
        lines.append(f"default devices {default or 'all'}: {len(own)} suites, {differing} differ")
    counts = Counter(n for it in results.values() if not it.differences for n in it.exceptions)
    lines += [f"exception {n}: {counts[n]} suites ({words})" for n, words in EXCEPTIONS.items()]
    return "\n".join(lines)


def coverage(suites: Collection[Suite]) -> str:
    drawn = [sorted({it.feature for it in suite.pieces} - {FILLER}) for suite in suites]
    counts = Counter(itertools.chain.from_iterable(drawn))
    pairs = {pair for names in drawn for pair in itertools.combinations(names, 2)}
    names = sorted(set(FEATURES) - {FILLER})
    listing = ", ".join(f"{name} {counts[name]}" for name in names)
    return f"{listing}\n{len(pairs)} of {len(names) * (len(names) - 1) // 2} pairs of features"
