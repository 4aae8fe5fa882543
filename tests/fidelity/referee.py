"""Judges gangs and commands, which one plain pytest cannot, with none of accelrun's code.

`python -m fidelity.referee` prints those verdicts, in the folder of a suite that was kept.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fidelity.model import Command, Gang, Known, Suite
from fidelity.outcome import Outcome, is_red, records, verdicts
from fidelity.render import render

_NO_CACHE = "-pno:cacheprovider"
_NO_TESTS = 5
_BY_STATUS = {0: "passed", 77: "skipped"}


def arguments(known: Known) -> list[str]:
    """For the plain pytest that runs all other tests."""
    others = [*(gang.prefix for gang in known.gangs), *sorted(known.unmet)]
    return [_NO_CACHE, *(["-k", f"not ({' or '.join(others)})"] if others else [])]


def join(ranks: Sequence[str | None]) -> str:
    """One verdict for all ranks. None stands for a rank that gave no report."""
    if red := [it for it in ranks if it and is_red(it)]:
        return red[0]
    if None in ranks:
        return "failed"
    if set(ranks) == {"skipped"}:
        return "skipped"
    return next((it for it in ("xfailed", "xpassed") if it in ranks), "passed")


def _torchrun(ranks: int, port: int) -> list[dict[str, str]]:
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    common |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
    return [common | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(ranks)]


@dataclass(frozen=True)
class Referee:
    known: Known
    suite: Path
    #: That of the run under plain pytest.
    env: Mapping[str, str]
    deadline: float

    def _file(self, name: str) -> Path:
        return Path(self.env["FIDELITY_RUN"], name)

    def _run(
        self,
        words: list[str],
        ranks: list[dict[str, str]],
        output: Path,
        decides: Callable[[int], bool] = lambda rank: False,
    ) -> list[int]:
        """Runs until all have ended, or one whose end decides the verdict. Gives their statuses."""
        with open(output, "ab") as log:
            processes = [
                subprocess.Popen(
                    words,
                    cwd=self.suite,
                    env={**self.env, "FIDELITY_PARENT": str(os.getpid()), **own},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for own in ranks
            ]
        until = time.monotonic() + self.deadline
        try:
            while True:
                ended = [rank for rank, it in enumerate(processes) if it.poll() is not None]
                if len(ended) == len(ranks) or any(map(decides, ended)):
                    break
                if time.monotonic() > until:
                    raise TimeoutError(words)
                time.sleep(0.01)
        finally:
            for process in processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        return [process.returncode for process in processes]

    def _gang(self, number: int, gang: Gang) -> dict[str, str]:
        # Nothing listens there: the stand-in only tells worlds apart by it.
        ranks = _torchrun(gang.ranks, port=29500 + number)
        for rank, own in enumerate(ranks):
            own["FIDELITY_REPORTS"] = f"gang{number}-rank{rank}"

        def reported(rank: int) -> dict[str, str]:
            return verdicts(records(self._file(ranks[rank]["FIDELITY_REPORTS"])), self.known)

        def has_failed(rank: int) -> bool:
            return gang.only is not None and is_red(join([reported(rank).get(gang.only)]))

        words = ["pytest", _NO_CACHE, "-k", gang.prefix]
        self._run(words, ranks, self._file(f"gang{number}-output"), has_failed)
        each = [reported(rank) for rank in range(gang.ranks)]
        tests = [gang.only] if gang.only else {test for rank in each for test in rank}
        return {test: join([rank.get(test) for rank in each]) for test in tests}

    def _command(self, number: int, command: Command) -> str:
        ranks = _torchrun(command.ranks, port=29400) if command.ranks else [{}]
        output = self._file(f"command{number}-output")
        codes = self._run(["bash", "-c", command.line], [it | command.env for it in ranks], output)
        verdict = join([_BY_STATUS.get(code, "failed") for code in codes])
        if verdict == "passed" and command.expect:
            lines = output.read_text(errors="replace").split("\n")
            return verdict if any(re.search(command.expect, it) for it in lines) else "failed"
        return verdict

    def verdicts(self) -> dict[str, str]:
        found = dict.fromkeys(self.known.unmet, "skipped")
        for number, gang in enumerate(self.known.gangs):
            found |= self._gang(number, gang)
        for number, command in enumerate(self.known.commands):
            if command.name not in self.known.unmet:
                found[command.name] = self._command(number, command)
        return found

    def complete(self, plain: Outcome) -> None:
        """Adds its verdicts to plain pytest's, as if that had run those tests too."""
        collected = not any(
            it.endswith(".py") and is_red(how) for it, how in plain.verdicts.items()
        )
        started = (
            plain.verdicts or plain.code == _NO_TESTS or self.known.exits or self.known.crashes
        )
        if not (collected and started):
            return
        code, plain.code = plain.code, None
        with contextlib.suppress(TimeoutError):
            found = self.verdicts()
            plain.verdicts |= found
            is_open = found and code in (0, _NO_TESTS)
            plain.code = int(any(map(is_red, found.values()))) if is_open else code


if __name__ == "__main__":
    kept = render(Suite.from_json(Path("../suite.json").read_text())).known
    for name, how in sorted(Referee(kept, Path.cwd(), os.environ, 120).verdicts().items()):
        print(how.upper(), name)
