"""The value of the `accel` fixture."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Sequence
    from contextlib import ExitStack
    from subprocess import Popen

    from accelrun.protocol import Leased, Role

#: The lease of the test that is running.
LEASE: pytest.StashKey[Leased] = pytest.StashKey()


class Accel:
    """What a test was given."""

    def __init__(self, lease: Leased, at_the_end: ExitStack) -> None:
        self._lease, self._at_the_end = lease, at_the_end
        #: The ids of the test's devices, in the order in which the runtime numbers them.
        self.devices: list[str] = list(lease.devices)
        #: TCP ports that no other holder has.
        self.ports: list[int] = list(lease.ports)
        self.variant: str | None = lease.variant
        #: This process's rank, and the number of processes that run the test.
        self.rank, self.ranks = lease.rank or (0, 1)

    def __repr__(self) -> str:
        return f"Accel(devices={self.devices}, ports={self.ports}, variant={self.variant!r})"

    def env(self, role: str | None = None) -> dict[str, str]:
        """A whole environment for a child that is to see only this role's devices."""
        __tracebackhide__ = True
        if self._role(role).is_remote:
            raise ValueError(f"role {role!r} is on another host; start it with accel.popen")
        env = dict(os.environ)
        self._role(role).apply(env)
        return env

    def host(self, role: str | None = None) -> str:
        """The address at which the other roles reach this one."""
        __tracebackhide__ = True
        return self._role(role).host

    def popen(
        self, role: str | None, args: str | Sequence[str | os.PathLike[str]], **options: Any
    ) -> Popen[Any]:
        """Starts a process on this role's host and devices, which ends with the test.

        `options` are those of `subprocess.Popen`.
        """
        __tracebackhide__ = True
        from accelrun.shared.role_process import RoleProcess

        process = RoleProcess(self._role(role), args, **options)
        self._at_the_end.callback(process.end)
        return process

    def exports(self, role: str | None = None) -> str:
        """The role's variables, as a quoted prefix for a shell line."""
        __tracebackhide__ = True
        return self._role(role).exports

    def numbers(self, role: str | None = None) -> list[int]:
        """The numbers by which the host's own tools know the role's devices, whatever the mask."""
        __tracebackhide__ = True
        numbers = self._role(role).set["ACCELRUN_DEVICE_NUMBERS"]
        return [int(number) for number in numbers.split(",") if number]

    def _role(self, name: str | None) -> Role:
        __tracebackhide__ = True
        roles = self._lease.roles
        if name is not None and name not in roles:
            known = ", ".join(roles) or "none; declare them with @pytest.mark.accel(roles={...})"
            raise ValueError(f"unknown role {name!r}; this test's roles: {known}")
        return self._lease.own if name is None else roles[name]
