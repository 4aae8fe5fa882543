"""Every use of what pytest keeps private. Look here after a release."""

from __future__ import annotations

import contextlib
import copy
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    # pytest exports this type only from 8.4.
    from _pytest.terminal import TerminalReporter as TerminalReporter

# Start-up.


def add_short_option(group: pytest.OptionGroup, *names: str, **attributes: Any) -> None:
    """Adds an option such as `-n`. The public call reserves lower-case ones for pytest itself."""
    group._addoption(*names, **attributes)


def base_temp_folder(config: pytest.Config) -> Path | None:
    """The base of `tmp_path`. Its factory is public only as a fixture, which needs a test."""
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    return None if factory is None else factory.getbasetemp()


def make_cache_folder(config: pytest.Config) -> None:
    """Makes the cache's folder. Before 8.2, `cache.mkdir` leaves it without its `.gitignore`."""
    cache: Any = getattr(config, "cache", None)
    if hasattr(cache, "_ensure_supporting_files"):
        with contextlib.suppress(OSError):
            cache._cachedir.mkdir(parents=True)
            cache._ensure_supporting_files()


def append_to_log_file(config: pytest.Config) -> None:
    """Makes pytest append to its log file. Call before it is configured.

    pytest has an option for this only from 8.1.
    """
    if not hasattr(config.option, "log_file_mode"):
        plugin = sys.modules["_pytest.logging"]
        handler, patch = plugin._FileHandler, pytest.MonkeyPatch()

        def appending(path: str, **arguments: Any) -> object:
            patch.undo()  # A pytest that a test runs in this process has its own file.
            return handler(path, **arguments | {"mode": "a"})

        patch.setattr(plugin, "_FileHandler", appending)
    config.option.log_file_mode = "a"


def local_gateway(name: str) -> object:
    """A stand-in for execnet's gateway to a local worker. pytest-cov calls its `_rinfo`."""
    where = SimpleNamespace(platform=sys.platform, version_info=sys.version_info)
    return SimpleNamespace(id=name, spec=SimpleNamespace(popen=True), _rinfo=lambda: where)


# Snapshots.


def unknown_pytest(session: pytest.Session) -> str | None:
    """Names a private attribute that a fork must change and this pytest lacks, if there is one."""
    config, needed = session.config, list[tuple[object, str]]()
    if not pytest.__version__.startswith("7."):  # pytest 7 sets it only as it collects.
        needed += [(session, "_notfound")]
    if config.pluginmanager.has_plugin("tmpdir"):
        factory = getattr(config, "_tmp_path_factory", None)
        needed += [(config, "_tmp_path_factory")]
        needed += [(factory, "_basetemp"), (factory, "_given_basetemp")]
    lacking = (f"{type(it).__name__}.{name}" for it, name in needed if not hasattr(it, name))
    return next((f"{name} in pytest {pytest.__version__}" for name in lacking), None)


def has_made_temp_folder(config: pytest.Config) -> bool:
    return getattr(getattr(config, "_tmp_path_factory", None), "_basetemp", None) is not None


def move_temp_folder(config: pytest.Config, path: str | None) -> None:
    """Moves the base of `tmp_path`. Its factory reads the option only as pytest is configured."""
    config.option.basetemp = path
    if path is not None and (factory := getattr(config, "_tmp_path_factory", None)):
        factory._given_basetemp = Path(path)


def allow_missing_ids(session: pytest.Session) -> None:
    """Keeps pytest from refusing the whole command line for an id that was not collected."""
    session._notfound.clear()


# Items.


def is_file(collector: pytest.Collector) -> bool:
    """Whether this collects a file. In pytest 7 a package is a `Module` too, and does not count."""
    return isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)


def set_nodeid(item: Any, nodeid: str) -> None:
    """Changes a test's id, for which pytest has no public way. Newer releases keep it parsed."""
    if hasattr(item, "_id"):
        item._id = type(item._id).parse(nodeid)
    else:
        item._nodeid = nodeid


def set_location_name(item: pytest.Item, name: str) -> None:
    """Renames a test in its reports' headings, which come from a property that no hook sets."""
    path, line, _ = item.location
    item.location = path, line, name


def copy_item(item: pytest.Item) -> pytest.Item:
    """Copies an item. Its keywords are of a private class that points back at the item."""
    twin = copy.copy(item)
    twin.own_markers = list(item.own_markers)
    twin.stash = pytest.Stash()
    twin.keywords = type(item.keywords)(twin)  # type: ignore[call-arg]
    twin.keywords.update(item.keywords)
    return twin


def fixtures_of(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]]:
    """The definitions of each fixture that a test declares. The last one overrides the others."""
    return getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})


def scope_of(fixture: pytest.FixtureDef[Any], item: pytest.Item) -> str:
    """A fixture's scope for this test, which `parametrize` can make another than its own."""
    scopes = getattr(getattr(item, "callspec", None), "_arg2scope", {})
    return str(scopes[fixture.argname].value if fixture.argname in scopes else fixture.scope)


def item_of(request: pytest.FixtureRequest) -> pytest.Item:
    """The test behind a request. For a shared fixture, `request.node` is its class or module."""
    return request._pyfuncitem


def count_finalizers(fixture: pytest.FixtureDef[Any]) -> int:
    return len(fixture._finalizers)


def skip_at_item(reason: str) -> BaseException:
    """A skip that is reported at the test, as a marker's is, and not at this plugin's line."""
    return pytest.skip.Exception(reason, _use_item_location=True)


# Running tests.


def choose_nextitem_late(
    config: pytest.Config,
    choose: Callable[[pytest.Item, pytest.Item | None], pytest.Item | None],
) -> Callable[[], None]:
    """Lets `choose(item, nextitem)` replace `nextitem` as a teardown begins.

    Returns a function that undoes this.

    pytest takes the next test before this one starts, which would tie it to a worker that may be
    busy for long. No hook can change another's arguments, but pluggy shows its monitors the very
    dictionary that it then calls every implementation with.
    """

    def before(name: str, _implementations: object, arguments: Any) -> None:
        if name == "pytest_runtest_teardown":
            arguments["nextitem"] = choose(arguments["item"], arguments["nextitem"])

    return config.pluginmanager.add_hookcall_monitoring(before, lambda *_: None)


def teardown_of(session: pytest.Session, keep_for: pytest.Item | None) -> Callable[[], None]:
    """A function that tears fixtures down, without the hook that plugins expect once a test."""
    return lambda: session._setupstate.teardown_exact(keep_for)


def xfail_covers(item: pytest.Item, error: BaseException) -> bool:
    """Whether a test's marks make `error` an expected failure, even before the test has run."""
    from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

    try:
        mark = None if evaluate_skip_marks(item) else evaluate_xfail_marks(item)
    except pytest.fail.Exception:
        return False  # A condition is broken, which is that test's own error.
    if mark is None or item.config.getoption("runxfail"):
        return False
    raises: Any = mark.raises or BaseException
    return isinstance(error, raises) if isinstance(raises, (type, tuple)) else raises.matches(error)


def disable_stepwise(config: pytest.Config) -> None:
    """Unregisters the stepwise plugin by its internal name, since it has read its option by now."""
    if config.pluginmanager.has_plugin("stepwiseplugin"):
        config.pluginmanager.unregister(name="stepwiseplugin")


def remember_for_new_first(session: pytest.Session, nodeids: Iterable[str]) -> None:
    """Gives `--new-first` the ids, which it learns only from items. The controller has none."""
    seen = getattr(session.config.pluginmanager.get_plugin("nfplugin"), "cached_nodeids", None)
    if seen is not None:
        root = getattr(session, "id", None)
        seen.update(map(type(root).parse, nodeids) if root else nodeids)


# Captured output.


def watch_readouterr(config: pytest.Config, see: Callable[[str | bytes], None]) -> None:
    """Calls `see` with what a test reads from `capfd` or `capsys`, which reaches no hook."""
    read = pytest.CaptureFixture.readouterr

    def readouterr(fixture: pytest.CaptureFixture[Any]) -> Any:
        result = read(fixture)
        for output in result:
            see(output)
        return result

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(pytest.CaptureFixture, "readouterr", readouterr)


def capture_descriptors(config: pytest.Config, of_fixture: bool) -> dict[int, int]:
    """Maps descriptors 1 and 2 to the files into which pytest, or `capfd`, captures them."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    capture = getattr(manager, "_global_capturing", None)
    if of_fixture:
        capture = getattr(getattr(manager, "_capture_fixture", None), "_capture", None)
    streams = [getattr(capture, name, None) for name in ("out", "err")]
    return {it.targetfd: it.tmpfile.fileno() for it in streams if it and hasattr(it, "targetfd")}


def watch_log(config: pytest.Config, see: Callable[[str], None]) -> None:
    """Calls `see` with each line of "Captured log", without adding a handler that tests see."""
    plugin = config.pluginmanager.get_plugin("logging-plugin")
    if (handler := getattr(plugin, "report_handler", None)) is not None:
        plain = handler.format

        def format(record: logging.LogRecord) -> str:
            see(text := str(plain(record)))
            return text

        handler.format = format


def drop_captured_output(item: pytest.Item) -> None:
    """Frees an item's output, which pytest would keep until the session ends."""
    item._report_sections.clear()


# Reports.


def is_subtest(report: object) -> bool:
    """Whether this is a subtest's report. pytest 9 and pytest-subtests each have a class."""
    return type(report).__name__.lower() == "subtestreport"


def load_report(config: pytest.Config, data: dict[str, Any]) -> Any:
    """Deserializes a report. A subtest's values are text already, and are not quoted again."""
    context = data.get("_subtest.context")
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if context is not None:
        object.__setattr__(report.context, "kwargs", context["kwargs"])
    return report


def crash_message(report: pytest.TestReport | pytest.CollectReport) -> str | None:
    """The message of pytest's short summary. The classes of `longrepr` are not exported."""
    crash = getattr(report.longrepr, "reprcrash", None)
    return None if crash is None else str(crash.message)


def label_failure(report: pytest.TestReport, label: str) -> None:
    """Puts `label` before the short summary's message, and in the heading of the traceback."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        crash.message = f"{label}: {crash.message}"
    elif isinstance(report.longrepr, str):
        report.longrepr = f"{label}: {report.longrepr}"
    path, line, name = report.location
    report.location = path, line, f"{name} ({label})"


def warning_message(
    warning: Warning | str, category: type[Warning], file: str, lineno: int, line: str | None = None
) -> warnings.WarningMessage:
    """Makes the object that pytest's warning hook takes, whose constructor is undocumented."""
    return warnings.WarningMessage(warning, category, file, lineno, line=line)


def _junit_writers(config: pytest.Config) -> list[Any]:
    return [it for it in config.pluginmanager.get_plugins() if type(it).__name__ == "LogXML"]


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    """Adds a property to the JUnit file. The public way is a fixture, which needs a test."""
    for writer in _junit_writers(config):
        writer.add_global_property(name, value)


def set_junit_writer(config: pytest.Config, writer: object | None) -> None:
    """Sets the writer that `record_testsuite_property` and `record_xml_attribute` use."""
    from _pytest.junitxml import xml_key

    config.stash[xml_key] = writer  # type: ignore[misc]


def add_junit_attributes(
    config: pytest.Config, report: pytest.TestReport, attributes: Iterable[tuple[str, str]]
) -> None:
    for writer in _junit_writers(config):
        for name, value in attributes:
            writer.node_reporter(report).add_attribute(name, value)


def add_to_junit(config: pytest.Config, reports: list[pytest.TestReport]) -> None:
    """Passes reports to the JUnit writer alone, so that no other plugin sees them."""
    for writer in _junit_writers(config):
        for report in reports:
            writer.pytest_runtest_logreport(report)


def add_to_junit_case(
    config: pytest.Config, report: pytest.TestReport, tag: str, message: str, text: str
) -> None:
    """Adds a child element to a test's JUnit entry, for which there is no public way."""
    from xml.etree import ElementTree

    from _pytest.junitxml import bin_xml_escape

    for writer in _junit_writers(config):
        element = ElementTree.Element(tag, message=bin_xml_escape(message), type="failure")
        ElementTree.SubElement(element, "stackTrace").text = bin_xml_escape(text)
        writer.node_reporter(report).append(element)


def retract_verdict(config: pytest.Config, nodeid: str) -> None:
    """Takes a test that did not fail out of the JUnit file and the terminal's counts."""
    from _pytest.junitxml import bin_xml_escape, mangle_test_address

    *parents, name = mangle_test_address(nodeid)
    for writer in _junit_writers(config):
        classname = ".".join([writer.prefix, *parents] if writer.prefix else parents)
        for reporter in reversed(writer.node_reporters_ordered):
            case = reporter.to_xml()
            if (case.get("classname"), case.get("name")) == (classname, bin_xml_escape(name)):
                writer.node_reporters_ordered.remove(reporter)
                writer.stats["passed" if case.find("skipped") is None else "skipped"] -= 1
                break
    stats = reporter.stats if (reporter := terminal(config)) else {}
    for outcome in {"passed", "skipped", "xfailed", "xpassed"} & stats.keys():
        stats[outcome] = [report for report in stats[outcome] if report.nodeid != nodeid]
        if not stats[outcome]:
            del stats[outcome]


# The terminal.


def terminal(config: pytest.Config) -> TerminalReporter | None:
    """The terminal reporter, which outside the summary's hook is found only by its name."""
    reporter: TerminalReporter | None = config.pluginmanager.get_plugin("terminalreporter")
    return reporter


def shows_header(reporter: TerminalReporter) -> bool:
    """Whether pytest prints the header. No hook tells a plugin that it was left out."""
    return reporter.showheader and not reporter.no_header


def end_line(reporter: TerminalReporter) -> None:
    """Ends the current line. pytest does so only after a file's name, and not after bare dots."""
    reporter.ensure_newline()
    if reporter._tw.width_of_current_line:
        reporter.write("\n")


def hide_file_names(reporter: TerminalReporter) -> None:
    """Shows progress without file names, as pytest-xdist does. No option gives that."""
    reporter.showfspath = False


def mute_terminal(config: pytest.Config) -> None:
    """Takes the reporter's hooks away. It stays registered, since plugins write through it."""
    if (reporter := config.pluginmanager.unregister(name="terminalreporter")) is not None:
        for name in dir(reporter):
            if name.startswith("pytest_"):
                setattr(reporter, name, None)
        config.pluginmanager.register(reporter, "terminalreporter")


def run_terminal_summary(
    config: pytest.Config, passes: list[pytest.TestReport], exitstatus: int
) -> str:
    """Calls the summary's hook with a muted reporter, and returns what the plugins wrote."""
    if (reporter := terminal(config)) is None:
        return ""
    reporter.stats["passed"] = passes
    text = reporter._tw._file = io.StringIO()
    config.hook.pytest_terminal_summary(
        terminalreporter=reporter, exitstatus=exitstatus, config=config
    )
    return text.getvalue()


def count_as_collected(config: pytest.Config, items: int) -> None:
    """Adds to the reporter's count, which has only the items that collectors give."""
    if (reporter := terminal(config)) is not None:
        reporter._numcollected += items


def show_collected(
    reporter: TerminalReporter,
    selected: int,
    deselected: Sequence[str],
    lines: Sequence[str | Sequence[str]],
) -> None:
    """Prints the line "collected N" in the controller, which has no items to count."""
    if deselected:
        stand_ins: list[Any] = [SimpleNamespace(nodeid=nodeid) for nodeid in deselected]
        reporter.pytest_deselected(stand_ins)
    reporter._numcollected = selected + len(deselected)
    reporter.report_collect(final=True)
    reporter._write_report_lines_from_hooks(lines)
