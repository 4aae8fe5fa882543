"""Collects the settings' commands as tests."""

from __future__ import annotations

import glob
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from accelrun import _pytest_compat as compat
from accelrun.protocol import CommandRun, CommandTests, SuiteRules


def is_settings_file(path: Path, suite: SuiteRules) -> bool:
    own = Path(suite.settings_file or "")
    return path.name == own.name and path.samefile(own)


def hidden_by_testpaths(config: pytest.Config, suite: SuiteRules) -> bool:
    """Whether `testpaths` excludes the settings' file, and with it the commands."""
    if not suite.commands or config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        return False
    own = Path(suite.settings_file or "").resolve()
    return not any(own.is_relative_to(Path(path).resolve()) for path in config.args)


class CommandFailed(Exception):
    """A command has failed. Its output is left out, lest its faults be taken for the worker's."""


class CommandFile(pytest.File):
    def __init__(self, *, commands: list[CommandTests], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._commands = commands

    def collect(self) -> Iterator[CommandItem]:
        for index, command in enumerate(self._commands):
            for file in self._files_of(command) or [None]:
                name = command.name if file is None else f"{command.name}[{_printable(file)}]"
                item = CommandItem.from_parent(
                    self, name=name, index=index, line=_line(command, file), file=file
                )
                if command.keywords:
                    item.add_marker(pytest.mark.accel(**command.keywords))
                yield item

    def _files_of(self, command: CommandTests) -> list[str | None]:
        files: dict[str | None, None] = {}
        for pattern in command.files:
            found = sorted(glob.glob(pattern, root_dir=self.path.parent, recursive=True))
            if not found:
                raise self.CollectError(
                    f"command {command.name!r}: no file in {self.path.parent} matches {pattern!r}"
                )
            files.update(dict.fromkeys(found))
        return list(files)


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def _line(command: CommandTests, file: str | None) -> str:
    # A program would take a name that begins with a dash for an option.
    path = f"./{file}" if file is not None and file.startswith("-") else file
    return shlex.quote(path or "").join(command.line)


class CommandItem(pytest.Item):
    _run: CommandRun
    _copy: str | None

    def __init__(self, *, index: int, line: str, file: str | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        #: The index of this test's command in the settings.
        self.index = index
        #: The file that this test runs, or else the settings' file.
        self.file = self.path if file is None else self.path.parent / file
        self._line = line
        #: The end of what the last attempt wrote.
        self.output = ""
        self._stacks = ""

    def prepare(self, run: CommandRun, captured: str | None) -> None:
        """`captured` is the worker's file in which a variant's lines are looked for."""
        self._run, self._copy = run, captured and f"{captured}-command"

    def runtest(self) -> None:
        from accelrun.commands import shell

        verdict = shell.run(self._line, self._run, self._copy, self.path.parent, self.config)
        self.output, self._stacks = verdict.output, verdict.stacks
        if verdict.outcome == "failed":
            raise CommandFailed(verdict.message)
        if self.config.option.capture != "no":
            self.add_report_section("call", "output", verdict.output)
        if verdict.outcome == "skipped":
            raise compat.skip_at_item(verdict.message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if not isinstance(excinfo.value, CommandFailed):
            return super().repr_failure(excinfo, style)
        stacks = self._stacks and f"The other ranks were ended here:\n{self._stacks}"
        parts = [f"{excinfo.value}: {_printable(self._line)}", self.output, stacks]
        return "\n\n".join(filter(None, parts))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
