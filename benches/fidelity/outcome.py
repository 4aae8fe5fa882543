"""What one run of a suite reported."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from fidelity.model import Known

TEARDOWN_ERROR = " with a teardown error"


@dataclass
class Outcome:
    #: None where the run did not end in time.
    code: int | None
    #: By a test's name, or a module's path. Several verdicts of one test are joined.
    verdicts: dict[str, str]
    output: str = ""
    #: The kinds of note in the stand-in's journal, each with the test that left it.
    notes: set[tuple[str, str]] = field(default_factory=set)
    #: The texts of its reports, but for expected failures. A run that crashes prints none.
    reported: str = ""

    def has_met(self, words: str) -> bool:
        return words in self.output or words in self.reported

    def summary_names(self, test: str) -> bool:
        summary = re.search(r"^=+ accelrun =+$(.*?)(^===|\Z)", self.output, re.M | re.S)
        # The advice on time may name any test.
        lines = re.sub("to save most: .*", "", summary[1]) if summary else ""
        return re.search(rf"\b{test}\b", lines) is not None


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []


def verdicts(reports: list[list[str]], known: Known) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    torn: set[str] = set()
    for nodeid, when, outcome, text in reports:
        name = nodeid.rpartition("::")[2]
        if when == "teardown":
            is_shared = any(words in text for words in known.shared_teardowns)
            is_own = any(words in text for words in known.own_teardowns) or not is_shared
            if outcome == "failed" and is_own:
                torn.add(name)
        elif when in ("setup", "collect") and outcome == "failed":
            found.setdefault(name, []).append("error")
        elif when != "setup" or outcome != "passed":
            found.setdefault(name, []).append(outcome)
    return {
        name: " and ".join(found.get(name, ["not run"])) + TEARDOWN_ERROR * (name in torn)
        for name in sorted({*found, *torn})
    }


def read(folder: Path, code: int | None, known: Known) -> Outcome:
    reports = [json.loads(line) for line in _lines(folder / "reports")]
    notes = {(it["kind"], it["test"]) for it in map(json.loads, _lines(folder / "journal"))}
    output = (folder / "output").read_text(errors="replace")
    reported = "\n".join(text for _, _, outcome, text in reports if outcome != "xfailed")
    return Outcome(code, verdicts(reports, known), output, notes, reported)
