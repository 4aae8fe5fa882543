"""What the pytest that the user started does, under `--accel` and under a policy alike."""

from __future__ import annotations

import argparse
import os
import sys

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import EnvChange, SummaryLine
from accelrun.shared import checkout
from accelrun.shared.binary import Binary, BinaryError
from accelrun.shared.frameworks import RUNTIMES

_MARKUP = {"plain": {}, "warning": {"yellow": True}, "error": {"red": True, "bold": True}}


class MainProcess:
    """Greets the binary before the conftests load, and names the pool in every report."""

    def __init__(
        self,
        config: pytest.Config,
        option: argparse.Namespace,
        report: str | None = None,
        will_run: bool = False,
    ) -> None:
        self.config = config
        self.summary: list[SummaryLine] = []
        try:
            self.binary = Binary(config, option, None, report, will_run, has_accel=option.accel)
        except BinaryError as error:
            if error.usage:
                raise error.for_pytest() from None
            # pytest has no exit code yet for anything but a usage error.
            sys.stderr.write(f"ERROR: accelrun: {error}\n")
            raise SystemExit(pytest.ExitCode.TESTS_FAILED) from None
        self.welcome = self.binary.welcome
        checkout.prefer(self.welcome.suite)
        self._change_environment(self.welcome.lone_rank)

    def _change_environment(self, change: EnvChange) -> EnvChange:
        undo = change.inverse(os.environ)
        change.apply(os.environ)
        self.config.add_cleanup(lambda: undo.apply(os.environ))
        return undo

    def stay_off_the_devices(self) -> EnvChange:
        """Hides the devices from this process. Returns the change that undoes this."""
        undo = self._change_environment(self.welcome.controller)
        early = sorted(RUNTIMES.intersection(sys.modules))
        if early and self.welcome.max_workers is not None:
            text = (
                f"warning: {', '.join(early)} loaded before accelrun could hide the devices from "
                "this process; if it has opened a device, no worker can use that device"
            )
            self.summary.append(("warning", text))
        return undo

    def describe_workers(self) -> str:
        return ""

    def pytest_configure(self) -> None:
        checkout.verify(self.welcome.suite)

    def pytest_report_header(self) -> list[str]:
        lines = [self.welcome.pool + self.describe_workers(), *self.welcome.remarks]
        return [f"accelrun: {line}" for line in lines]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        reporter = compat.terminal(self.config)
        if reporter and self.welcome.simulated and not compat.shows_header(reporter):
            reporter.write_line(f"accelrun: {self.welcome.pool}")
        compat.add_junit_property(self.config, "accelrun.pool", self.welcome.pool)
        compat.make_cache_folder(self.config)

    def pytest_terminal_summary(self, terminalreporter: compat.TerminalReporter) -> None:
        if self.summary:
            terminalreporter.write_sep("=", "accelrun")
        for tone, text in self.summary:
            terminalreporter.write_line(text, **_MARKUP[tone])
