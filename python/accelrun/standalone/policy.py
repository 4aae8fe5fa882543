"""`--accel-policy`, and the flags that check a lane: pytest or xdist keeps the scheduling."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from accelrun._record import Record, fields_of, from_json
from accelrun.protocol import EnvChange, Place, Placed, Placement, Skip, SuiteRules, Unlisted
from accelrun.shared import checkout
from accelrun.shared.binary import Binary, BinaryError
from accelrun.shared.main_process import MainProcess
from accelrun.shared.mask import Mask
from accelrun.shared.reports import skip_reason
from accelrun.standalone.leases import Leases

#: Carries a `PolicySetup` to a worker of pytest-xdist.
_SETUP_VARIABLE = "ACCELRUN_POLICY_WORKER"
#: The key in a worker's `workeroutput`.
_WARNINGS = "accelrun_warnings"


class PolicySetup(Record):
    #: The change that restores the caller's environment.
    caller: EnvChange
    suite: SuiteRules


def take_role(config: pytest.Config, option: argparse.Namespace) -> Leases:
    if (setup := os.environ.pop(_SETUP_VARIABLE, None)) is not None:
        return PolicyWorker(config, option, from_json(PolicySetup, json.loads(setup)))
    main = PolicyMain(config, option)
    config.pluginmanager.register(main)
    return _LeasesWithRules(config, option, main.welcome.suite, binary=main.binary)


class _LeasesWithRules(Leases):
    """Also applies rules and `checkout`, as wherever one of accelrun's flags was given."""

    def __init__(
        self,
        config: pytest.Config,
        option: argparse.Namespace,
        suite: SuiteRules,
        caller: EnvChange | None = None,
        binary: Binary | None = None,
    ) -> None:
        super().__init__(config, option, caller, binary)
        self._suite = suite

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        checkout.verify(self._suite)
        self.apply_rules(items)


class PolicyWorker(_LeasesWithRules):
    """A worker of pytest-xdist. Its mask was set before its interpreter started."""

    def __init__(
        self, config: pytest.Config, option: argparse.Namespace, setup: PolicySetup
    ) -> None:
        super().__init__(config, option, setup.suite, caller=setup.caller)
        self._mask = Mask(setup.suite.masks)
        checkout.prefer(setup.suite)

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


class PolicyMain(MainProcess):
    """The pytest that the user started, which places the workers of pytest-xdist."""

    def __init__(self, config: pytest.Config, option: argparse.Namespace) -> None:
        super().__init__(config, option)
        self._policy: str | None = option.accel_policy
        self._caller = dict(os.environ)
        self._undo = EnvChange(set={}, unset=[])
        self._skips: list[Skip] = []
        self._note = ""
        if self._policy and not hasattr(option, "numprocesses"):
            raise pytest.UsageError("--accel-policy needs pytest-xdist; install it, or use --accel")
        distributes = getattr(option, "numprocesses", None) or getattr(option, "tx", None)
        if self._policy and distributes and not option.collectonly:
            self._undo = self.stay_off_the_devices()
        elif self._policy:
            self._note = "; no workers, so the policy places nothing"

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        option, limit = self.config.option, self.welcome.max_workers
        if self._policy and limit and option.numprocesses:
            option.maxprocesses = min(option.maxprocesses or limit, limit)
            self._note = (
                f"; at most {limit} worker{'s' * (limit != 1)}: a device admits one process"
            )
        return (yield)

    def describe_workers(self) -> str:
        return f"; policy {self._policy}{self._note}" if self._policy else ""

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """Places each worker through its spec, so a crashed one's replacement takes its slot."""
        placements = [Placement(set={}, unset=[]) for _ in specs]
        if self._policy:
            if not all(spec.popen and not spec.via for spec in specs):
                raise pytest.UsageError("--accel-policy places only workers on this host")
            try:
                answer = self.binary.ask(Place(policy=self._policy, workers=len(specs)), Placed)
            except BinaryError as error:
                raise error.for_pytest() from None
            placements = answer.placements
        for spec, placement in zip(specs, placements, strict=True):
            if spec.popen:
                python = spec.python or shlex.quote(sys.executable)
                spec.python = f"{shlex.join(self._launcher(placement))} {python}"

    def _launcher(self, placement: Placement) -> list[str]:
        setup = PolicySetup(caller=placement.inverse(self._caller), suite=self.welcome.suite)
        values = {**self._undo.set, **placement.set}
        values[_SETUP_VARIABLE] = json.dumps(setup, default=fields_of)
        words = ["/usr/bin/env", *(f"-u{name}" for name in [*self._undo.unset, *placement.unset])]
        words += [f"{name}={text}" for name, text in values.items() if name not in placement.unset]
        if placement.cpus is not None:
            words += ["taskset", "-c", ",".join(map(str, placement.cpus))]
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
        if unlisted := self.binary.ask(Unlisted(skips=self._skips), Unlisted).skips:
            self.summary.append(("error", "--accel-strict: allow-skips does not list these skips:"))
            self.summary += [("plain", f"  {nodeid}: {reason!r}") for nodeid, reason in unlisted]
            if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
