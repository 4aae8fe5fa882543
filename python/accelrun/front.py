"""What the pytest that the user started does, under `--accel` and under a policy alike."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pytest

from accelrun import checkout
from accelrun.binary import Binary, Refusal
from accelrun.fixture import apply
from accelrun.frameworks import RUNTIMES

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

_MARKUP = {"plain": {}, "warning": {"yellow": True}, "error": {"red": True, "bold": True}}


def terminal(config: pytest.Config) -> TerminalReporter | None:
    reporter: TerminalReporter | None = config.pluginmanager.get_plugin("terminalreporter")
    return reporter


def undoing(change: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    """The change that brings `env` back after `change`."""
    names = [*change["set"], *change["unset"]]
    return {
        "set": {name: env[name] for name in names if name in env},
        "unset": [name for name in names if name not in env],
    }


def print_summary(reporter: TerminalReporter, lines: Iterable[tuple[str, str]]) -> None:
    reporter.write_sep("=", "accelrun")
    for tone, text in lines:
        reporter.write_line(text, **_MARKUP[tone])


class Front:
    """Greets the binary before the conftests load, and names the pool in every report."""

    def __init__(self, config: pytest.Config, asked: argparse.Namespace) -> None:
        self.config = config
        self.summary: list[tuple[str, str]] = []
        try:
            self.binary = Binary(config, asked)
        except Refusal as refusal:
            if refusal.usage:
                raise refusal.for_pytest() from None
            # pytest has no exit code yet for anything but a usage error.
            sys.stderr.write(f"ERROR: accelrun: {refusal}\n")
            raise SystemExit(pytest.ExitCode.TESTS_FAILED) from None
        self.welcome = self.binary.welcome
        checkout.prefer(self.welcome["suite"])

    def stay_off_the_devices(self) -> Mapping[str, Any]:
        """Returns the change that undoes this."""
        change = self.welcome["controller"]
        undo = undoing(change, os.environ)
        apply(change, os.environ)
        self.config.add_cleanup(lambda: apply(undo, os.environ))
        early = sorted(RUNTIMES.intersection(sys.modules))
        if early and self.welcome["most_workers"] is not None:
            text = (
                f"warning: {', '.join(early)} loaded before accelrun could hide the devices from "
                "this process; if it has opened one, workers cannot, and isolation is not claimed"
            )
            self.summary.append(("warning", text))
        return undo

    def describe_workers(self) -> str:
        return ""

    def pytest_configure(self) -> None:
        checkout.verify(self.welcome["suite"])

    def pytest_report_header(self) -> list[str]:
        lines = [self.welcome["pool"] + self.describe_workers(), *self.welcome["remarks"]]
        return [f"accelrun: {line}" for line in lines]

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        reporter = terminal(self.config)
        if (
            reporter
            and self.welcome["simulated"]
            and (reporter.no_header or not reporter.showheader)
        ):
            reporter.write_line(f"accelrun: {self.welcome['pool']}")
        for plugin in self.config.pluginmanager.get_plugins():
            if type(plugin).__name__ == "LogXML":
                plugin.add_global_property("accelrun.pool", self.welcome["pool"])

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self.summary:
            print_summary(terminalreporter, self.summary)
