"""Lists what the selected tests need, in a child, since their lease must precede their imports."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from accelrun import _internals
from accelrun._record import from_json
from accelrun.commands.items import CommandItem
from accelrun.protocol import Hold, WantedTest, json_line, to_json
from accelrun.shared.collection import VARIANT
from accelrun.shared.markers import accel_markers

_BOOT = "import sys; sys.path[:] = {path}; from accelrun.foreground.needs import main; main()"


def of_selected_tests(config: pytest.Config) -> Hold:
    """Lists the tests in a child. If that fails there are none, and the error recurs here."""
    python = [sys.executable, *_internals.interpreter_flags()]
    with tempfile.NamedTemporaryFile() as file:
        boot = ["-c", _BOOT.format(path=ascii(sys.path)), file.name]
        command = [*python, *boot, *config.invocation_params.args]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        return from_json(Hold, json.loads(file.read() or '{"tests": []}'))


def main() -> None:
    lister = _Lister(Path(sys.argv.pop(1)))
    pytest.main(["--collect-only", *sys.argv[1:]], [lister])


class _Lister:
    def __init__(self, path: Path) -> None:
        self._path = path

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        tests: dict[str, WantedTest] = {}
        for item in session.items:
            markers, variant = accel_markers(item), item.stash.get(VARIANT, None)
            is_command = isinstance(item, CommandItem)
            test = WantedTest(
                id=item.nodeid, markers=markers, variant=variant, is_command=is_command
            )
            tests.setdefault(to_json([markers, variant, is_command]), test)
        self._path.write_bytes(json_line(Hold(tests=list(tests.values()))))
