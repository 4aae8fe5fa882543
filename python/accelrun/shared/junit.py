"""Carries what tests record for the JUnit file, which only the controller writes."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import json_line
from accelrun.shared.spool import text_of

#: A file in the run's folder. A session's fixture records once, whichever attempt of a test counts.
_PROPERTIES = "junit-properties.jsonl"
#: The attribute of a report that carries the test's XML attributes.
_ATTRIBUTES = "accelrun_junit_attributes"


class JunitRecorder:
    """Stands in for pytest's writer in a worker."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self.family = config.getini("junit_family")
        self._path = folder / _PROPERTIES
        self._attributes: list[tuple[str, str]] = []
        compat.set_junit_writer(config, self)

    def add_global_property(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"name parameter needs to be a string, but {type(name).__name__} given")
        with self._path.open("ab", buffering=0) as file:
            file.write(json_line([name, text_of(value)]))

    def node_reporter(self, _test: object) -> JunitRecorder:
        return self

    def add_attribute(self, name: str, value: object) -> None:
        self._attributes.append((text_of(name), text_of(value)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._attributes and not compat.is_subtest(report):
            vars(report)[_ATTRIBUTES], self._attributes = self._attributes, []

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self, config: pytest.Config) -> None:
        compat.set_junit_writer(config, None)


def add_attributes(config: pytest.Config, report: pytest.TestReport) -> None:
    if attributes := vars(report).pop(_ATTRIBUTES, None):
        compat.add_junit_attributes(config, report, attributes)


def add_properties(config: pytest.Config, folder: Path) -> None:
    """Adds the workers' properties to the JUnit file, without duplicates."""
    with contextlib.suppress(FileNotFoundError):
        *whole_lines, _ = (folder / _PROPERTIES).read_bytes().split(b"\n")
        for line in dict.fromkeys(whole_lines):
            compat.add_junit_property(config, *json.loads(line))
