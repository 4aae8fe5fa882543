"""pytest-benchmark: workers measure, one test at a time, and the controller saves and compares."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any

import pytest
from pytest_benchmark import plugin
from pytest_benchmark.session import BenchmarkSession
from pytest_benchmark.stats import Metadata
from pytest_benchmark.utils import safe_dumps

from accelrun.plugins.needs import declares_size, has_key, uses_fixture
from accelrun.plugins.process import Process, attach, detach
from accelrun.shared.collection import VARIANT, with_variant


def adapt(process: Process) -> None:
    if process.is_worker:
        option = process.config.option
        option.benchmark_json = option.benchmark_save = option.benchmark_autosave = None
        option.benchmark_compare = option.benchmark_compare_fail = None
        plugin.BenchmarkSession = _session_that_measures
        process.register(_Measures(process))
    elif process.role == "controller":
        process.register(_Gathers(process.config))


def _session_that_measures(config: pytest.Config) -> Any:
    """Makes the plugin's session, which would switch itself off if it found a worker's name."""
    with pytest.MonkeyPatch.context() as patch:
        # Removing the variable would read it, and no snapshot could come after that.
        patch.setattr(os, "environ", {})
        return BenchmarkSession(config)


def _session(config: pytest.Config) -> Any:
    return vars(config)["_benchmarksession"]


class _Measures:
    def __init__(self, process: Process) -> None:
        self._process = process

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Marks benchmarks to run alone. Rules have applied by now, and `-m` has selected."""
        benchmarks = _session(session.config)
        if benchmarks.disabled or benchmarks.skip:
            return
        for item in session.items:
            if uses_fixture(item, "benchmark"):
                size = {} if declares_size(item) else {"devices": 1, "inferred": True}
                item.add_marker(pytest.mark.accel(alone=True, **size))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        measured = _session(item.config).benchmarks
        if report.when == "teardown" and measured:
            attach(report, "benchmark", [_packed(one, item) for one in measured])
            measured.clear()
            if not has_key(item, "alone") and not uses_fixture(item, "benchmark"):
                self._process.warn(
                    f"{item.nodeid} asked for the benchmark fixture only as it ran, so it was "
                    "measured beside other tests; mark it accel(devices=1, alone=True)"
                )
        return report


def _packed(measured: Any, item: pytest.Item) -> dict[str, Any]:
    variant, profile = item.stash.get(VARIANT, None), measured.cprofile_stats
    return {
        "fixture": {
            "name": measured.name if variant is None else with_variant(measured.name, variant),
            "fullname": measured.fullname,
            "group": measured.group,
            "param": measured.param,
            "params": _as_saved(measured.params),
            "extra_info": _as_saved(measured.extra_info),
            "has_error": measured.has_error,
        },
        "iterations": measured.iterations,
        "options": measured.as_dict(stats=False)["options"],
        "data": measured.stats.data,
        "profile": profile and profile.stats,
    }


def _as_saved(value: object) -> object:
    """A value as the plugin would save it, since a test's own objects cannot be sent."""
    try:
        return json.loads(safe_dumps(value))
    except (TypeError, ValueError):
        return value


class _Gathers:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for packed in detach(report, "benchmark") or ():
            profile = packed["profile"] and SimpleNamespace(stats=packed["profile"])
            fixture = SimpleNamespace(**packed["fixture"], cprofile_stats=profile)
            measured = Metadata(fixture, packed["iterations"], packed["options"])
            measured.stats.data = packed["data"]
            _session(self._config).benchmarks.append(measured)
