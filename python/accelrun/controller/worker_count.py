"""How many workers the command line asks for, and what the header says of that."""

from __future__ import annotations

import argparse

import pytest

from accelrun.protocol import Welcome
from accelrun.shared import xdist

_STEPWISE = ("stepwise", "stepwise_skip", "stepwise_reset")


class WorkerCount:
    def __init__(self, config: pytest.Config, option: argparse.Namespace, host: Welcome) -> None:
        processes, cap = getattr(option, "numprocesses", None), xdist.cap(config, option)
        #: The number of workers that the user gave.
        self.asked: int | None = option.accel_workers or (
            max(processes, 1) if isinstance(processes, int) else None
        )
        if any(getattr(option, name, False) for name in _STEPWISE):
            cap = 1, "--stepwise runs the tests in order"
        self.cap = None if cap is None else cap[0]
        wanted = (self.asked, "") if self.asked else (host.default_workers, host.default_reason)
        bounds = [wanted, host.host_bound, *([cap] if cap else [])]
        self.limit, self._reason = min(bounds, key=lambda bound: bound[0])
        self._host = host

    def describe(self) -> str:
        limit, host = self.limit, self._host
        text = f"; {'' if self.asked else 'up to '}{limit} worker{'s' * (limit != 1)}"
        reasons = [self._reason] if self._reason else []
        if host.memory_limit is not None and not self.asked and limit > 1:
            reasons.append(f"fewer if they do not fit in {host.memory_limit}")
        if host.max_workers is not None and host.max_workers < limit:
            text += (
                f", of which {host.max_workers} can have a device, since each admits one process"
            )
        return f"{text} ({'; '.join(reasons)})" if reasons else text
