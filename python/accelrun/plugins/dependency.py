"""pytest-dependency: a test runs in the worker that knows how its dependencies ended."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import pytest
import pytest_dependency
from pytest_dependency import DependencyManager

from accelrun.plugins.needs import declares_size, has_key
from accelrun.plugins.process import Process, attach, detach
from accelrun.shared import groups
from accelrun.shared.collection import VARIANT, without_variant

#: The node in whose scope a name is valid, and the name.
_Name = tuple[object, str]
#: The ids of dependencies, and whether each was taken as met all the same.
_Unmet = dict[str, bool]
#: How many leading parts of an id each scope leaves out of a test's name.
_SCOPES = {"session": 0, "package": 0, "module": 1, "class": 2}


def adapt(process: Process) -> None:
    groups.add_relation(process.config, _related)
    if process.is_worker:
        process.register(_PassesGuessesOn())
        process.register(_NotesUnmet(process.config))
    elif process.role == "controller":
        process.register(_WarnsOfUnmet(process))


def _plain_id(item: pytest.Item) -> str:
    variant = item.stash.get(VARIANT, None)
    return item.nodeid if variant is None else without_variant(item.nodeid, variant)


def _is_recorded(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("dependency") or pytest_dependency._automark)


def _given_name(item: pytest.Item) -> str | None:
    mark = item.get_closest_marker("dependency")
    return None if mark is None else mark.kwargs.get("name")


def _name_in(scope: str, item: pytest.Item, name: str) -> _Name:
    return item.getparent(DependencyManager.ScopeCls[scope]), name


def _by_name(items: Iterable[pytest.Item]) -> dict[_Name, list[pytest.Item]]:
    named: dict[_Name, list[pytest.Item]] = {}
    for item in filter(_is_recorded, items):
        for scope, left_out in _SCOPES.items():
            name = _given_name(item) or _plain_id(item).split("::", left_out)[-1]
            named.setdefault(_name_in(scope, item, name), []).append(item)
    return named


def _dependencies(item: pytest.Item, named: dict[_Name, list[pytest.Item]]) -> list[pytest.Item]:
    mark = item.get_closest_marker("dependency")
    if mark is None or (scope := mark.kwargs.get("scope", "module")) not in _SCOPES:
        return []
    names = mark.kwargs.get("depends") or ()
    return [other for name in names for other in named.get(_name_in(scope, item, name), ())]


def _is_guessed(item: pytest.Item) -> bool:
    return not declares_size(item) or has_key(item, "inferred")


class _PassesGuessesOn:
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Marks a test's size as a guess if a dependency's is, so that its skip is not final."""
        named = _by_name(session.items)
        for item in session.items if named else ():
            if not _is_guessed(item) and any(map(_is_guessed, _dependencies(item, named))):
                optional = has_key(item, "optional")
                item.add_marker(pytest.mark.accel(inferred=True, optional=optional))


def _related(items: Sequence[pytest.Item]) -> Iterator[Sequence[pytest.Item]]:
    named = _by_name(items)
    modules: dict[object, list[pytest.Item]] = {}
    for item in items:
        modules.setdefault(getattr(item, "module", None), []).append(item)
        yield [item, *_dependencies(item, named)]
    # What a call of `depends` will ask for cannot be known ahead.
    callers = pytest_dependency.depends, pytest_dependency
    for module, tests in modules.items():
        values = getattr(module, "__dict__", {}).values()
        if any(value is caller for value in values for caller in callers):
            yield tests


class _NotesUnmet:
    """Notes the dependencies that this worker has collected and has not seen pass."""

    def __init__(self, config: pytest.Config) -> None:
        self._named: dict[_Name, list[pytest.Item]] | None = None
        self._unmet: _Unmet = {}
        check = DependencyManager.checkDepend

        def note_and_check(manager: Any, names: Iterable[str], item: pytest.Item) -> None:
            names = list(names)
            for name in names:
                if (status := manager.results.get(name)) is None or not status.isSuccess():
                    is_ignored = status is None and pytest_dependency._ignore_unknown
                    self._note(item, _name_in(manager.scope, item, name), is_ignored)
            check(manager, names, item)

        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        patch.setattr(DependencyManager, "checkDepend", note_and_check)

    def _note(self, item: pytest.Item, name: _Name, counts_as_met: bool) -> None:
        if self._named is None:
            self._named = _by_name(item.session.items)
        # Of the tests that share a name, the plugin remembers the last.
        for other in self._named.get(name, [])[-1:]:
            self._unmet[other.nodeid] = counts_as_met

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if VARIANT in item.stash and _is_recorded(item) and not _given_name(item):
            # Others know the test by the name that it has without its variant.
            plain = SimpleNamespace(nodeid=_plain_id(item))
            for scope in _SCOPES:
                if manager := DependencyManager.getManager(item, scope):
                    manager.addResult(plain, None, report)
        if report.when == "teardown" and self._unmet:
            attach(report, "dependency", self._unmet)
            self._unmet = {}
        return report


class _WarnsOfUnmet:
    """Names each test whose worker knew less of a dependency than plain pytest would have."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._indices: dict[str, int] = {}
        self._not_passed: set[str] = set()
        self._unmet: dict[str, _Unmet] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._indices = self._indices or {nodeid: index for index, nodeid in enumerate(ids)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed or report.skipped:
            self._not_passed.add(report.nodeid)
        if unmet := detach(report, "dependency"):
            self._unmet[report.nodeid] = unmet

    def pytest_sessionfinish(self) -> None:
        for nodeid, unmet in self._unmet.items():
            own = self._indices.get(nodeid, 0)
            for other, counts_as_met in unmet.items():
                # Plain pytest would not know a test that comes later, or is not selected, either.
                is_earlier = self._indices.get(other, own) < own
                if is_earlier and counts_as_met == (other in self._not_passed):
                    self._process.warn(
                        f"{nodeid} depends on {other}, which did not have its verdict in that "
                        "test's worker; name it in the marker's depends=, and declare needs for "
                        "both that one lease can meet"
                    )
                    break
