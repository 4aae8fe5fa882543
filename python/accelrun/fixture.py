"""The value of the `accel` fixture."""

from __future__ import annotations

import os
from collections.abc import Mapping, MutableMapping
from typing import Any

import pytest

#: What the binary said about the lease of the test that is running.
LEASE = pytest.StashKey[Mapping[str, Any]]()


def apply(change: Mapping[str, Any], env: MutableMapping[str, str]) -> None:
    """Carry out a `{"set": ..., "unset": ...}` from the binary."""
    for name in change["unset"]:
        env.pop(name, None)
    env.update(change["set"])


class Accel:
    """What a test was given."""

    def __init__(self, lease: Mapping[str, Any]) -> None:
        self._lease = lease
        #: The ids of its devices, in the order in which the runtime numbers them.
        self.devices: list[str] = list(lease["devices"])
        #: TCP ports that no other holder has.
        self.ports: list[int] = list(lease["ports"])
        self.variant: str | None = lease["variant"]

    def __repr__(self) -> str:
        return f"Accel(devices={self.devices}, ports={self.ports}, variant={self.variant!r})"

    def env(self, role: str | None = None) -> dict[str, str]:
        """A whole environment for a child that is to see only this role's devices."""
        __tracebackhide__ = True
        env = dict(os.environ)
        apply(self._role(role), env)
        return env

    def exports(self, role: str | None = None) -> str:
        """The same as a quoted prefix for a shell line."""
        __tracebackhide__ = True
        return str(self._role(role)["exports"])

    def _role(self, name: str | None) -> Any:
        __tracebackhide__ = True
        roles = self._lease["roles"]
        if name is not None and name not in roles:
            known = ", ".join(roles) or "none; declare them with @pytest.mark.accel(roles={...})"
            raise ValueError(f"unknown role {name!r}; this test's roles: {known}")
        return self._lease["own"] if name is None else roles[name]
