"""Finds the plugins of this run that need help, and imports the code for those alone."""

from __future__ import annotations

import importlib
import sys

from accelrun.plugins import inductor
from accelrun.plugins.process import Process

#: Each plugin's module, its name for people, and the file here whose `adapt` serves it.
_PLUGINS = [
    ("_hypothesis_pytestplugin", "hypothesis", "hypothesis"),
    ("allure_pytest.plugin", "allure-pytest", "allure"),
    ("pytest_benchmark.plugin", "pytest-benchmark", "benchmark"),
    ("pytest_dependency", "pytest-dependency", "dependency"),
    ("pytest_isolate_mpi._plugin", "pytest-isolate-mpi", "isolate_mpi"),
    ("pytest_jsonreport.plugin", "pytest-json-report", "json_report"),
    ("pytest_mpi.plugin", "mpi-pytest", "mpi_pytest"),
    ("pytest_order.plugin", "pytest-order", "order"),
    ("pytest_randomly", "pytest-randomly", "randomly"),
    ("pytest_rerunfailures", "pytest-rerunfailures", "rerunfailures"),
    ("pytest_split.plugin", "pytest-split", "split"),
    ("pytest_timeout", "pytest-timeout", "timeout"),
    ("syrupy", "syrupy", "syrupy"),
    ("testmon.pytest_testmon", "pytest-testmon", "testmon"),
]


def adapt_all(process: Process) -> None:
    # A test may import PyTorch at any time.
    if process.is_worker:
        inductor.adapt(process)
    for module, name, file in _PLUGINS:
        # A plugin's registered name depends on how it was loaded. Its module does not.
        plugin = sys.modules.get(module)
        if plugin is None or not process.config.pluginmanager.is_registered(plugin):
            continue
        try:
            importlib.import_module(f"accelrun.plugins.{file}").adapt(process)
        except (ImportError, AttributeError) as error:
            if process.role == "controller":
                process.warn(
                    f"accelrun does not know this release of {name} ({error}), so its results may "
                    "differ from plain pytest's; docs/features/plugins.md names the releases "
                    "that work"
                )
