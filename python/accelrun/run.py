"""The controller's side of a run: starts it in the binary, and replays what it reports."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from accelrun import compile_cache, record, replay, spool, xdist
from accelrun.binary import Refusal
from accelrun.channel import Closed, on_the_wire
from accelrun.front import Front, terminal
from accelrun.shard import Shard

#: Nearly all that a worker allocates while it starts lives on, so it looks for garbage seldom.
_BOOT = (
    "import gc, sys; usual = gc.get_threshold(); gc.set_threshold(100_000); sys.path[:] = {path}; "
    "from accelrun.worker import main; sys.exit(main(int(sys.argv[1]), usual))"
)


class Run:
    _session: pytest.Session
    _folder: Path
    _cache: Path | None

    def __init__(
        self, front: Front, workers: int | None, limit: int, dist: str, path: list[str]
    ) -> None:
        self._front, self._config, self._binary = front, front.config, front.binary
        self._workers, self._limit, self._dist, self._path = workers, limit, dist, path
        self._uid = os.urandom(16).hex()
        self._replayer = replay.Replayer(self._config)
        self._nodes: dict[int, xdist.Node] = {}
        self._awaited: Counter[str] | None = None
        self._locations: dict[str, tuple[str, replay.Location]] = {}
        #: What to raise once every worker has ended. The first cause wins.
        self._ending: BaseException | None = None
        self._signals = 0
        self._told_to_stop = False
        self._done = False
        self._shard: Shard | None = self._config.pluginmanager.get_plugin(Shard.NAME)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        self._session = session
        if (reporter := terminal(self._config)) is not None:
            reporter.showfspath = False
        self._folder = Path(tempfile.mkdtemp(prefix="accelrun-"))
        self._config.add_cleanup(self._clean_up)
        self._cache = compile_cache.folder(self._config, self._folder)
        with self._catching_signals():
            self._start()
            self._listen(until=lambda: self._awaited is not None)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if (
            errors := session.testsfailed
        ) and not self._config.option.continue_on_collection_errors:
            stopped = session.Interrupted(f"{errors} error{'s' * (errors != 1)} during collection")
            self._end_with(session.Failed(session.shouldfail) if session.shouldfail else stopped)
        with self._catching_signals():
            self._listen(until=lambda: False)
        if self._ending is not None:
            raise self._ending
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        return True

    def _clean_up(self) -> None:
        self._binary.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> None:
        config, option = self._config, self._config.option
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        stepwise = 1 + option.stepwise_skip if getattr(option, "stepwise", False) else 0
        unbuffered = ["-u"] if option.capture == "no" else []
        history = option.accel_history and config.invocation_params.dir / option.accel_history
        if not history and hasattr(config, "cache"):
            with contextlib.suppress(OSError):
                history = config.cache.mkdir("accelrun") / "history.json"
        torch = next(iter(importlib.metadata.distributions(name="torch")), None)
        self._send(
            "start",
            command=[
                sys.executable,
                *flags,
                *unbuffered,
                "-c",
                _BOOT.format(path=ascii(self._path)),
            ],
            folder=str(self._folder),
            workers=self._workers,
            per_device=option.accel_per_device,
            max_failures=max(option.maxfail or stepwise, 0),
            keep_order=any(
                getattr(option, o, False) for o in ("failedfirst", "newfirst", "stepwise")
            ),
            keep_going_after_collection_errors=option.continue_on_collection_errors,
            uncaptured=option.capture == "no",
            strict=option.accel_strict,
            history=str(history) if history else None,
            cache=self._cache and str(self._cache),
            selective=bool(
                option.keyword
                or option.accel_variant
                or getattr(option, "lf", False)
                or "accel" in option.markexpr
                or all("::" in argument for argument in config.args)
            ),
            torch=torch and torch.version,
            uid=self._uid,
            wanted=record.wanted(config, self._binary, self._folder),
        )

    def _send(self, kind: str, /, **fields: object) -> None:
        # The next read finds out what has become of the binary.
        with contextlib.suppress(Closed):
            self._binary.send(kind, **fields)

    def _end_with(self, error: BaseException) -> None:
        if self._ending is None:
            self._ending = error

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """The first signal lets workers tear their fixtures down. The second does not wait."""

        def handler(number: int, _frame: object) -> None:
            self._signals += 1
            name = signal.Signals(number).name
            self._end_with(self._interruption("" if number == signal.SIGINT else name))
            self._send("interrupt" if self._signals == 1 else "kill")

        with contextlib.ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if signal.getsignal(number) not in (signal.SIG_IGN, None):
                        handlers.callback(signal.signal, number, signal.signal(number, handler))
            yield

    def _interruption(self, text: str) -> BaseException:
        return self._session.Interrupted(text) if text else KeyboardInterrupt()

    def _listen(self, until: Callable[[], bool]) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "starting": self._starting,
            "collected": self._collected,
            "verdict": self._verdict,
            "late": self._late,
            "down": self._down,
            "say": self._say,
            "abort": self._abort,
            "error": self._error,
            "done": self._finished,
        }
        if self._shard:
            handlers["shard"] = self._shard.told
        while not (self._done or until()):
            try:
                kind, fields = self._binary.receive()
            except Closed:
                self._orphaned()
                return
            handlers[kind](**fields)
            if (self._session.shouldfail or self._session.shouldstop) and not self._told_to_stop:
                self._told_to_stop = True
                self._send("stop")

    def _starting(self, worker: int, slot: int) -> None:
        config = self._config
        workerinput = {
            "workerid": f"gw{slot}",
            "workercount": self._limit,
            "testrunuid": self._uid,
            "mainargv": sys.argv,
        }
        self._nodes[worker] = xdist.Node(config, workerinput)
        factory = getattr(config, "_tmp_path_factory", None)
        brief = {
            "workerinput": workerinput,
            "args": list(config.invocation_params.args),
            "plugins": [p for p in config.invocation_params.plugins or () if isinstance(p, str)],
            # pytest wipes the folder that it is given, and a worker's name is used again.
            "basetemp": factory and str(factory.getbasetemp() / f"popen-gw{slot}-{worker}"),
            "dist": self._dist,
            "filters": compile_cache.RACE_FILTERS if self._cache else [],
        }
        self._send("input", worker=worker, data=spool.pack(brief))

    def _collected(self, reports: spool.Span, tests: int) -> None:
        listing = spool.read(self._folder, 0, reports)
        if self._shard:
            self._shard.narrow(listing)
        self._awaited = Counter(map(on_the_wire, listing["ids"]))
        self._locations = listing["locations"]
        self._session.testscollected = tests
        self._replayer.play(self._replayer.revive(listing["events"]))
        # `--new-first` knows a test as old once the controller has saved its id.
        if (
            seen := getattr(
                self._config.pluginmanager.get_plugin("nfplugin"), "cached_nodeids", None
            )
        ) is not None:
            root = getattr(self._session, "id", None)
            seen.update(map(type(root).parse, listing["ids"]) if root else listing["ids"])
        if (reporter := terminal(self._config)) is not None:
            deselected: list[Any] = [SimpleNamespace(nodeid=id) for id in listing["deselected"]]
            if deselected:
                reporter.pytest_deselected(deselected)
            reporter._numcollected = tests + len(deselected)
            reporter.report_collect(final=True)
            reporter._write_report_lines_from_hooks(listing["lines"])

    def _verdict(self, **verdict: Any) -> None:
        nodeid = verdict["id"]
        if self._awaited is not None:
            self._awaited[nodeid] -= 1
        if "reports" in verdict:
            events = self._replayer.revive(spool.read(self._folder, *verdict["reports"]))
        else:
            guess = replay.location_from(nodeid)
            path, location = self._locations.get(nodeid, (guess[0], guess))
            if "skip" in verdict:
                cause = (path, (location[1] or 0) + 1, f"Skipped: {verdict['skip']}")
                events = replay.made_up(nodeid, location, "skipped", cause)
            else:
                events = replay.made_up(nodeid, location, "passed", None)
        replay.amend(events, verdict)
        self._replayer.play(events)

    def _late(self, worker: int, reports: spool.Span) -> None:
        self._replayer.play(self._replayer.revive(spool.read(self._folder, worker, reports)))

    def _down(self, worker: int, output: str | None, error: str | None) -> None:
        if (node := self._nodes.pop(worker, None)) is not None:
            node.down(spool.unpack(output) if output else {}, error)

    def _say(self, text: str) -> None:
        if (reporter := terminal(self._config)) is not None:
            reporter.write_line(f"accelrun: {text}", yellow=True)
            reporter.flush()

    def _abort(self, kind: str, text: str, code: int | None) -> None:
        if kind == "should_fail":
            self._session.shouldfail = text
        elif kind == "should_stop":
            self._session.shouldstop = text
        elif kind == "exit":
            self._end_with(pytest.exit.Exception(text, code))
        elif kind == "usage":
            self._end_with(pytest.UsageError(text))
        else:
            self._end_with(self._interruption(text))

    def _error(self, text: str, usage: bool) -> None:
        if usage:
            self._end_with(Refusal(text, usage).for_pytest())
            return
        # pytest prints the cause of an interruption as a rule of one line.
        headline, *rest = text.splitlines()
        self._front.summary += [
            ("error", f"error: {headline}"),
            *(("plain", line) for line in rest),
        ]
        self._end_with(self._session.Interrupted("accelrun cannot go on; see its summary"))

    def _finished(self, summary: list[tuple[str, str]], failed: bool) -> None:
        self._done = True
        self._front.summary[:0] = summary
        self._session.testsfailed += failed

    def _orphaned(self) -> None:
        """Without the binary no verdict can come, so each test that lacks one fails by name."""
        cause = self._binary.last_words()
        self._done = True
        self._error(cause, usage=False)
        for nodeid in list((self._awaited or Counter()).elements()):
            self._verdict(id=nodeid, fail=f"this test has no verdict: {cause}")
