"""For a report: asks the binary for one, and notes every verdict as pytest shows it."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from pathlib import Path
from typing import Any

import pytest

from accelrun import shard, spool
from accelrun.binary import Binary
from accelrun.recorder import is_subtest, skip_reason

#: Longer texts lose their middle.
_TEXT_CHARS = 64_000
_REASON_CHARS = 2000


def discard_stale(config: pytest.Config, asked: argparse.Namespace) -> None:
    """If this run cannot even start, an earlier one's report must not pass for its own."""
    if asked.accel_report:
        path = (config.invocation_params.dir / asked.accel_report).resolve()
        with contextlib.suppress(OSError):
            if path.is_file():
                with path.open("rb") as file:
                    if file.read(10) == b'{"schema":':
                        path.unlink()


def wanted(config: pytest.Config, binary: Binary, folder: Path) -> dict[str, object]:
    """What to tell the binary. Where it is to write anything, a witness is set to work."""
    option = config.option
    names = {
        "report": option.accel_report,
        "html": option.accel_html,
        "step_summary": os.environ.get("GITHUB_STEP_SUMMARY"),
    }
    files = {key: str(config.invocation_params.dir / name) for key, name in names.items() if name}
    if files:
        config.pluginmanager.register(Witness(binary, folder / "shown.jsonl"))
    properties = bool(getattr(option, "xmlpath", None))
    return {**files, "properties": properties, "shard": shard.request(config)}


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most} characters left out]\n{text[-most // 2 :]}"


def _message(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return str(crash.message)
    lines = str(report.longrepr).strip().splitlines() or [""]
    return next((line[1:].strip() for line in reversed(lines) if line.startswith("E ")), lines[0])


def _verdict(reports: list[Any]) -> tuple[str, str | None, str]:
    """The outcome, reason and text that one test's reports add up to."""
    if failed := [report for report in reports if report.failed]:
        called = [report for report in failed if report.when == "call"]
        sections = dict.fromkeys(tuple(s) for report in failed for s in report.sections)
        texts = [report.longreprtext for report in failed]
        texts += [f"----- {title} -----\n{content}" for title, content in sections]
        return "failed" if called else "error", _message((called or failed)[0]), "\n".join(texts)
    for report in reports:
        if is_subtest(report):
            continue
        if hasattr(report, "wasxfail"):
            reason = report.wasxfail.removeprefix("reason: ")
            return "xfailed" if report.skipped else "xpassed", reason, report.longreprtext
        if report.skipped:
            return "skipped", skip_reason(report), ""
    return "passed", None, ""


class Witness:
    """Each line is written at once, so that it is there even if this process is killed."""

    def __init__(self, binary: Binary, path: Path) -> None:
        self._binary = binary
        self._file = spool.Writer(str(path))
        self._encode = json.JSONEncoder(ensure_ascii=False).encode
        #: The reports of the test that is being replayed.
        self._reports: list[pytest.TestReport] | None = None

    def _write(self, kind: str, value: object) -> None:
        self._file.append(self._encode({kind: value}).encode("utf-8", "replace") + b"\n")

    def _note(self, kind: str, nodeid: str, reports: list[Any]) -> None:
        outcome, reason, text = _verdict(reports)
        reason, text = reason and _cut(reason, _REASON_CHARS), _cut(text, _TEXT_CHARS)
        self._write(kind, {"id": nodeid, "outcome": outcome, "reason": reason, "text": text})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._note("collector", report.nodeid, [report])

    def pytest_runtest_logstart(self) -> None:
        self._reports = []

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:
            self._reports.append(report)
        elif report.failed:
            self._note("late", report.nodeid, [report])

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        reports, self._reports = self._reports or [], None
        # pytest-rerunfailures starts and finishes the test once for each of its tries.
        if not any(str(report.outcome) == "rerun" for report in reports):
            self._note("test", nodeid, reports)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The binary writes the files once its channel is closed, and says so if it cannot."""
        self._write("exit", int(session.exitstatus))
        self._binary.close()
        if self._binary.has_failed() and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_unconfigure(self) -> None:
        self._file.close()
