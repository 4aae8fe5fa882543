"""Finds, starts and greets the binary."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import pytest

from accelrun import options, protocol
from accelrun._record import R, Record
from accelrun.shared.channel import Channel, ChannelClosed


class BinaryError(Exception):
    """The binary answered with an error, or cannot answer."""

    def __init__(
        self, message: str, hint: str | None = None, details: str | None = None, usage: bool = False
    ) -> None:
        self.message, self.usage = message, usage
        #: What to show below the message.
        self.notes = [*(details or "").splitlines(), *([f"hint: {hint}"] if hint else [])]
        super().__init__("\n".join([message, *self.notes]))

    @classmethod
    def of(cls, error: protocol.Error) -> BinaryError:
        return cls(error.message, error.hint, error.details, error.usage)

    def for_pytest(self, code: pytest.ExitCode = pytest.ExitCode.TESTS_FAILED) -> Exception:
        text = f"accelrun: {self}"
        return pytest.UsageError(text) if self.usage else pytest.exit.Exception(text, code)


class InLauncherError(Exception):
    """`--accel` was given to one of a launcher's several ranks."""

    def __init__(self, answer: protocol.InLauncher) -> None:
        self._answer = answer

    def for_pytest(self, arguments: Sequence[str]) -> pytest.UsageError:
        rest = shlex.join(word for word in arguments if word != "--accel")
        return pytest.UsageError(
            f"accelrun: this pytest is one of a launcher's {self._answer.ranks} ranks, and each "
            "would run the whole suite. Leave the launcher out, and let accelrun start the ranks:\n"
            f"    pytest --accel {self._answer.flags} {rest}".rstrip()
        )


def find() -> Path:
    """The binary of the same wheel as this package. One on PATH could be of another version."""
    site = Path(__file__).parent.parent
    folders = [
        site / "bin",  # pip install --target
        site.parent.parent.parent / "bin",  # a virtual environment, --user or --prefix
        Path(sysconfig.get_path("scripts")),
    ]
    for folder in folders:
        if (folder / "accelrun").is_file():
            return folder / "accelrun"
    looked = ", ".join(map(str, folders))
    raise BinaryError(f"the binary is not in {looked}; install the wheel again")


class Binary(Channel):
    """The running binary. It has a session of its own, so that it outlives a Ctrl-C."""

    def __init__(
        self,
        config: pytest.Config,
        option: argparse.Namespace,
        caller: protocol.EnvChange | None = None,
        report: str | None = None,
        will_run: bool = False,
        has_accel: bool = False,
    ) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        theirs.settimeout(None)
        super().__init__(
            self._socket.fileno(), {**protocol.BINARY_TO_QUERY, **protocol.BINARY_TO_CONTROLLER}
        )
        with theirs:
            self._process = subprocess.Popen(
                [find(), "serve", str(theirs.fileno())],
                cwd=config.invocation_params.dir,
                # This leaves out what native code has set: a plugin may have started MPI in this
                # process.
                env=os.environ,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._owner = os.getpid()
        config.add_cleanup(self.close)
        hello = protocol.Hello(
            version=protocol.VERSION,
            folders=[str(config.invocation_params.dir), str(config.rootpath)],
            vendor=option.accel_vendor,
            require=option.accel_require,
            default_devices=option.accel_default_devices,
            variants=options.variants(option),
            caller=caller,
            report=report,
            will_run=will_run,
            has_accel=has_accel,
            is_shard=bool(option.accel_shard),
            ranks=option.accel_ranks if has_accel else None,
            launcher=option.accel_launcher,
            hosts=option.accel_hosts if has_accel else None,
            python=sys.executable,
        )
        self.welcome = self.ask(hello, protocol.Welcome)

    def ask(self, request: Record, reply: type[R]) -> R:
        try:
            self.send(request)
            message = self.receive()
        except ChannelClosed:
            raise BinaryError(self.describe_exit()) from None
        if isinstance(message, protocol.Error):
            raise BinaryError.of(message)
        if isinstance(message, protocol.InLauncher):
            self.close()
            raise InLauncherError(message)
        if not isinstance(message, reply):
            raise protocol.unexpected(message, reply.__name__)
        return message

    def post(self, message: Record) -> None:
        """Sends a message, and ignores a binary that has gone. The next read finds that out."""
        with contextlib.suppress(ChannelClosed):
            self.send(message)

    def describe_exit(self) -> str:
        status = self._process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"the scheduler {how}"

    def close(self) -> None:
        """Closes the channel. The binary ends every worker, and exits once devices are free."""
        if os.getpid() == self._owner:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            self._process.wait()

    def keep_until_exit(self) -> None:
        """Makes `close` do nothing, so that the binary ends only after this process has."""
        self._owner = 0

    def has_failed(self) -> bool:
        return bool(self._process.returncode)
