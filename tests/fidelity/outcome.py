"""What one run of a suite reported, and what its tests recorded as they ran."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fidelity.model import Known

TEARDOWN_ERROR = " with a teardown error"


@dataclass
class Execution:
    """One run of one test in one process, whatever it was for."""

    test: str
    file: str = ""
    pid: int = 0
    #: How many devices it saw.
    seen: int = 1
    #: The tests that its process had run before it.
    earlier: tuple[str, ...] = ()
    rank: int = 0
    #: The kinds of note that it left in the stand-in's journal.
    notes: set[str] = field(default_factory=set)
    error: str = ""
    #: The first entry of its mask.
    first: str = ""

    @property
    def died(self) -> bool:
        return "end" not in self.notes

    @property
    def failed(self) -> bool:
        return self.died or "error" in self.notes

    @property
    def passed(self) -> bool:
        return not self.failed and "skip" not in self.notes


@dataclass
class Outcome:
    #: None where the run did not end in time.
    code: int | None
    #: By a test's name, or a module's path. Several verdicts of one test are joined.
    verdicts: dict[str, str]
    output: str = ""
    #: In the order in which they began.
    executions: list[Execution] = field(default_factory=list)
    #: The texts of each test's reports, but for expected failures. A run that crashes prints none.
    texts: dict[str, str] = field(default_factory=dict)
    #: Cards by the host's numbers: those made bad with an error or the driver's word, those made
    #: bad with neither, and those that the report withdraws.
    spoiled: set[int] = field(default_factory=set)
    silent: set[int] = field(default_factory=set)
    withdrawn: set[int] = field(default_factory=set)
    #: Each test that met a bad card, with that card.
    faults: set[tuple[str, int]] = field(default_factory=set)
    #: Tests that used a device while another job held it.
    trespassers: set[str] = field(default_factory=set)
    #: The names of processes and temporary files.
    left_behind: list[str] = field(default_factory=list)
    #: Why each expected failure was expected.
    reasons: dict[str, str] = field(default_factory=dict)
    #: In how many processes each test that counts its tries has run.
    tries: dict[str, int] = field(default_factory=dict)

    def of(self, test: str) -> list[Execution]:
        return [it for it in self.executions if it.test == test]

    def has_met(self, words: str) -> bool:
        return any(words in text for text in [self.output, *self.texts.values()])

    def summary_names(self, test: str) -> bool:
        summary = re.search(r"^=+ accelrun =+$(.*?)(^===|\Z)", self.output, re.M | re.S)
        # The advice on time may name any test.
        lines = re.sub("to save the most time: .*", "", summary[1]) if summary else ""
        return re.search(rf"\b{test}\b", lines) is not None


def is_red(verdict: str) -> bool:
    return verdict in ("failed", "error") or TEARDOWN_ERROR in verdict


def records(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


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


def _card_number(device_id: str) -> int:
    """An id is the stand-in's UUID, or a rig's name and number."""
    words = device_id.split("-")
    return int(words[1], 16) if words[0] in ("GPU", "MIG") else int(words[-1])


def _withdrawn(report: Path) -> set[int]:
    runs = json.loads(report.read_text())["runs"] if report.exists() else []
    devices = [device for run in runs for device in run["pool"]["devices"]]
    return {_card_number(it["id"]) for it in devices if "withdrawn" in it.get("details", {})}


def _trespassers(journal: list[dict[str, Any]]) -> set[str]:
    """The holder is there before the run, and is ended only after it if it has not left."""
    held = {it["card"] for it in journal if it["kind"] == "holding"}
    until = next((it["time"] for it in journal if it["kind"] == "leaving"), float("inf"))
    contexts = [it for it in journal if it["kind"] == "context" and it["test"]]
    return {it["test"] for it in contexts if it["card"] in held and it["time"] < until}


def _executions(journal: list[dict[str, Any]]) -> list[Execution]:
    found: list[Execution] = []
    latest: dict[int, Execution] = {}
    for note in journal:
        last = latest.get(pid := note["pid"])
        if note["kind"] == "begin":
            earlier = (*last.earlier, last.test) if last else ()
            latest[pid] = Execution(
                note["test"],
                note["file"],
                pid,
                note["seen"],
                earlier,
                note["rank"],
                first=note["first"],
            )
            found.append(latest[pid])
        elif last and last.test == note["test"]:
            last.notes.add(note["kind"])
            last.error += note.get("error", "")
    return found


def read(folder: Path, code: int | None, known: Known) -> Outcome:
    reports, journal = records(folder / "reports"), records(folder / "journal")
    texts: dict[str, str] = {}
    reasons: dict[str, str] = {}
    for nodeid, _, outcome, text in reports:
        name, kept = nodeid.rpartition("::")[2], reasons if outcome == "xfailed" else texts
        kept[name] = f"{kept.get(name, '')}{text}\n"
    tried = {(it["test"], it["pid"]) for it in journal if it["kind"] == "try"}
    bad, counted, wrong = (
        {int(it.suffix[1:]) for it in folder.glob(f"driver/{fault}.*")}
        for fault in ("bad", "ecc", "wrong")
    )
    return Outcome(
        code,
        verdicts(reports, known),
        output=(folder / "output").read_text(errors="replace"),
        executions=_executions(journal),
        texts=texts,
        spoiled=bad | counted,
        silent=wrong - bad - counted,
        faults={(it["test"], it["card"]) for it in journal if it["kind"] == "fault"},
        withdrawn=_withdrawn(folder / "report.json"),
        trespassers=_trespassers(journal),
        left_behind=[it.name for it in folder.glob("tmp/*") if "pytest-of-" not in it.name],
        reasons=reasons,
        tries=Counter(test for test, _ in tried),
    )
