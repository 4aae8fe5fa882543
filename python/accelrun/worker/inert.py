"""Finds the test modules that a worker may leave out, because importing them changes nothing.

A module that sets a flag or fills a registry on import can decide another module's verdicts, so
whatever cannot be shown to be harmless is imported everywhere.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from time import perf_counter

import pytest

from accelrun import _pytest_compat as compat
from accelrun.worker.identity import Identity

#: Quicker modules cost less to collect than to examine.
_WORTH_SECONDS = 0.02
_HARMLESS_CALLS = (
    *("pytest.mark.", "pytest.fixture", "pytest.param", "parameterized.", "unittest.skip"),
    *("itertools.", "classmethod", "staticmethod", "property"),
)
_HARMLESS_NAMES = {
    *("dict", "enumerate", "float", "int", "len", "list", "range", "set", "sorted", "str"),
    *("tuple", "zip", "object", "unittest.TestCase", "absltest.TestCase"),
}
_HARMLESS_STATEMENTS = (
    *(ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
    *(ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass),
)


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        children: list[ast.AST] = [*node.orelse]
    else:
        yield node
        children = list(ast.iter_child_nodes(node))
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        children = [*node.decorator_list, node.args]
    for child in children:
        yield from _run_on_import(child)


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.stmt) and not isinstance(node, _HARMLESS_STATEMENTS):
        return False
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return isinstance(node, (ast.Name, ast.Tuple)) and ast.unparse(node) != "pytest_plugins"
    called = [node.func] if isinstance(node, ast.Call) else []
    for field in ("decorator_list", "bases"):
        called += getattr(node, field, [])
    if isinstance(node, ast.ClassDef) and node.keywords:
        return False
    names = (ast.unparse(c.func if isinstance(c, ast.Call) else c) for c in called)
    return all(name in _HARMLESS_NAMES or name.startswith(_HARMLESS_CALLS) for name in names)


def only_defines(path: Path) -> bool:
    try:
        return all(map(_is_harmless, _run_on_import(ast.parse(path.read_bytes()))))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return False


def _is_module(collector: pytest.Collector) -> bool:
    return isinstance(collector, pytest.Module) and compat.is_file(collector)


class InertModules:
    """Times the collector's modules, to find the slow ones that only define tests."""

    def __init__(self) -> None:
        self._seconds: dict[Path, float] = {}
        #: The modules that were the first to import another, which then ran for the first time.
        self._importers: set[Path] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        modules, began = len(sys.modules), perf_counter()
        report = yield
        if _is_module(collector) or isinstance(collector, pytest.Class):
            path = collector.path
            self._seconds[path] = self._seconds.get(path, 0.0) + perf_counter() - began
            if len(sys.modules) > modules + 1:
                self._importers.add(path)
        return report

    def paths(self) -> list[Path]:
        slow = (path for path, seconds in self._seconds.items() if seconds >= _WORTH_SECONDS)
        return [path for path in slow if path not in self._importers and only_defines(path)]


class LeavesOut:
    """Collects nothing from unneeded modules.

    Ignoring their paths would not do, since a fork's template may have listed their folder already.
    """

    def __init__(self, identity: Identity) -> None:
        self._identity = identity

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if _is_module(collector) and collector.path in self._identity.left_out:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None
