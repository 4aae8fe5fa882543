"""Makes a host seem to have more cores than it has."""

from __future__ import annotations

from fakedriver import compiled


def environment(cores: int) -> dict[str, str]:
    return {"LD_PRELOAD": str(compiled("manycores.c", "manycores.so")), "FAKE_CORES": str(cores)}
