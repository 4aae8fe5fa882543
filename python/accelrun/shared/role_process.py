"""A process of a role, on whichever host the role has."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from accelrun.protocol import Role
from accelrun.shared import binary

_DESTINATION_VARIABLE = "ACCELRUN_DESTINATION"
#: The signal that has the binary kill the process and its children, and wait for them.
_KILL_REQUEST = signal.SIGPWR
_GRACE_SECONDS = 3


class RoleProcess(subprocess.Popen[Any]):
    """A role's process. Its `pid` is a proxy's, which passes streams, signals and the status on."""

    def __init__(
        self,
        role: Role,
        args: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        shell: bool = False,
        executable: str | None = None,
        **options: Any,
    ) -> None:
        words: list[Any] = [args] if isinstance(args, (str, os.PathLike)) else list(args)
        if shell:
            words = ["/bin/sh", "-c", *words]
        words[0] = executable or words[0]
        whole = {**(os.environ if env is None else env), _DESTINATION_VARIABLE: role.destination}
        role.apply(whole)
        super().__init__([binary.find(), "run-on-host", *words], env=whole, **options)
        self.args = args

    def send_signal(self, sig: int) -> None:
        super().send_signal(_KILL_REQUEST if sig == signal.SIGKILL else sig)

    def end(self) -> None:
        """Ends the process with SIGTERM, and with SIGKILL after a grace period."""
        self.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(_GRACE_SECONDS)
        self.kill()
        # Leaving a `Popen`'s context closes its pipes, and waits for it.
        with contextlib.suppress(BrokenPipeError), self:
            pass
