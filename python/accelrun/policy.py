"""`--accel-policy`, and the flags that check a lane: pytest or xdist keeps the scheduling."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from accelrun import checkout
from accelrun.binary import Binary, Refusal
from accelrun.front import Front, undoing
from accelrun.local import Local
from accelrun.mask import Mask
from accelrun.plugin import POLICY_VARIABLE
from accelrun.recorder import skip_reason

_WARNINGS = "accelrun_warnings"


def take_role(config: pytest.Config, asked: argparse.Namespace, brief: str | None) -> Local:
    if brief is not None:
        return PolicyWorker(config, asked, json.loads(brief))
    front = PolicyFront(config, asked)
    config.pluginmanager.register(front)
    return _Ruled(config, asked, front.welcome["suite"], binary=front.binary)


class _Ruled(Local):
    """Rules and `checkout` apply wherever one of accelrun's flags was given."""

    def __init__(
        self,
        config: pytest.Config,
        asked: argparse.Namespace,
        suite: Mapping[str, Any],
        caller: Mapping[str, Any] | None = None,
        binary: Binary | None = None,
    ) -> None:
        super().__init__(config, asked, caller, binary)
        self._suite = suite

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        checkout.verify(self._suite)
        self.apply_rules(items)


class PolicyWorker(_Ruled):
    """A worker of pytest-xdist. Its mask was set before its interpreter started."""

    def __init__(
        self, config: pytest.Config, asked: argparse.Namespace, brief: Mapping[str, Any]
    ) -> None:
        super().__init__(config, asked, brief["suite"], caller=brief["caller"])
        self._mask = Mask(brief["suite"]["masks"])
        checkout.prefer(brief["suite"])

    def _check_mask(self, by: str) -> None:
        if (warning := self._mask.changed(by)) is not None:
            vars(self._config)["workeroutput"].setdefault(_WARNINGS, []).append(warning)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        result = yield
        self._check_mask("a conftest, plugin or test module")
        return result

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._check_mask(nodeid)


class PolicyFront(Front):
    def __init__(self, config: pytest.Config, asked: argparse.Namespace) -> None:
        super().__init__(config, asked)
        self._policy: str | None = asked.accel_policy
        self._caller = dict(os.environ)
        self._undo: Mapping[str, Any] = {"set": {}, "unset": []}
        self._skips: list[tuple[str, str]] = []
        self._note = ""
        if self._policy and not hasattr(asked, "numprocesses"):
            raise pytest.UsageError("--accel-policy needs pytest-xdist; install it, or use --accel")
        distributes = getattr(asked, "numprocesses", None) or getattr(asked, "tx", None)
        if self._policy and distributes and not asked.collectonly:
            self._undo = self.stay_off_the_devices()
        elif self._policy:
            self._note = "; no workers, so the policy places nothing"

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        option, most = self.config.option, self.welcome["most_workers"]
        if self._policy and most and option.numprocesses:
            option.maxprocesses = min(option.maxprocesses or most, most)
            self._note = f"; at most {most} worker{'s' * (most != 1)}: a device admits one process"
        return (yield)

    def describe_workers(self) -> str:
        return f"; policy {self._policy}{self._note}" if self._policy else ""

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """A worker that replaces a crashed one is started from the same spec, so takes its slot."""
        placements: list[dict[str, Any]] = [{"set": {}, "unset": []} for _ in specs]
        if self._policy:
            if not all(spec.popen and not spec.via for spec in specs):
                raise pytest.UsageError("--accel-policy places only workers on this host")
            try:
                answer = self.binary.ask("place", policy=self._policy, workers=len(specs))
            except Refusal as refusal:
                raise refusal.for_pytest() from None
            placements = answer["placements"]
        for spec, placement in zip(specs, placements, strict=True):
            if spec.popen:
                python = spec.python or shlex.quote(sys.executable)
                spec.python = f"{shlex.join(self._launcher(placement))} {python}"

    def _launcher(self, placement: Mapping[str, Any]) -> list[str]:
        brief = {"caller": undoing(placement, self._caller), "suite": self.welcome["suite"]}
        values = {**self._undo["set"], **placement["set"], POLICY_VARIABLE: json.dumps(brief)}
        unset = [*self._undo["unset"], *placement["unset"]]
        words = ["/usr/bin/env", *(f"-u{name}" for name in unset)]
        words += [
            f"{name}={value}" for name, value in values.items() if name not in placement["unset"]
        ]
        if "cpus" in placement:
            words += ["taskset", "-c", ",".join(map(str, placement["cpus"]))]
        return words

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        for warning in getattr(node, "workeroutput", {}).get(_WARNINGS, []):
            self.summary.append(("warning", f"warning: {node.gateway.id}: {warning}"))

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.skipped and not hasattr(report, "wasxfail"):
            self._skips.append((report.nodeid, skip_reason(report)))

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self.config.option.accel_strict and self._skips):
            return
        if unlisted := self.binary.ask("unlisted", skips=self._skips)["skips"]:
            self.summary.append(("error", "--accel-strict: allow-skips does not list these skips:"))
            self.summary += [("plain", f"  {nodeid}: {reason!r}") for nodeid, reason in unlisted]
            if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
