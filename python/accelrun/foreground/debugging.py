"""`--pdb` and `--trace`: this process takes one lease for all its tests, and runs them itself."""

from __future__ import annotations

import argparse
import os

import pytest

from accelrun import options, protocol
from accelrun.foreground import needs
from accelrun.foreground.plugin import Foreground
from accelrun.shared.binary import Binary, BinaryError, InLauncherError
from accelrun.shared.collection import without_variant

#: The binaries that hold leases. The devices may be in use until this process has ended, so these
#: are never closed.
_holders: list[Binary] = []


class Debugging(Foreground):
    def __init__(self, config: pytest.Config, option: argparse.Namespace) -> None:
        try:
            holder = Binary(config, option, has_accel=True)
            held = holder.ask(needs.of_selected_tests(config), protocol.Held)
        except InLauncherError as error:
            raise error.for_pytest(config.invocation_params.args) from None
        except BinaryError as error:
            raise pytest.UsageError(f"accelrun: {error}") from None
        holder.keep_until_exit()
        _holders.append(holder)
        held.placement.apply(os.environ)
        if held.placement.cpus is not None:
            os.sched_setaffinity(0, held.placement.cpus)
        self._header = [holder.welcome.pool, held.text]
        if ignored := options.of_a_run(option):
            self._header.append(f"under a debugger these do nothing: {', '.join(ignored)}")
        super().__init__(config, option, held.variant)

    def prepare(self) -> None:
        """Strips the variant from the command line's ids, which pytest finds by plain names."""
        super().prepare()
        config, variant = self._config, self._variant or ""
        endings = (f"[{variant}]", f"-{variant}]") if variant else ()
        config.args = [
            without_variant(it, variant) if it.endswith(endings) else it for it in config.args
        ]

    def pytest_report_header(self) -> list[str]:
        return [f"accelrun: {line}" for line in self._header]
