"""The suite that `accelrun selftest` runs. Two of its tests are meant to fail."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import frameworks
import pytest
from accelrun import Accel

FOLDER = Path(__file__).parent
FRAMEWORK = frameworks.load()
HOLDERS, SHARE_MIB = frameworks.PLAN["holders"], frameworks.PLAN["share_mib"]
#: Other jobs may hold some of the devices, so holders wait for each other only so long in all.
SECONDS_TO_MEET = 15

forks: list[None] = []
os.register_at_fork(after_in_child=lambda: forks.append(None))


@contextlib.contextmanager
def where_able() -> Iterator[None]:
    try:
        yield
    except frameworks.Unable as why:
        pytest.skip(str(why))


@contextlib.contextmanager
def noted(test: str, accel: Accel) -> Iterator[None]:
    """Notes which devices the framework sees, and for how long the test has them."""
    with where_able():
        seen = {"count": FRAMEWORK.count(), "uuids": FRAMEWORK.uuids(), "since": time.monotonic()}
        try:
            yield
        finally:
            own = {"test": test, "leased": accel.devices, "is_fork": bool(forks)}
            more = {"version": FRAMEWORK.module.__version__, "until": time.monotonic()}
            with open(FOLDER / "notes.jsonl", "a") as notes:
                notes.write(json.dumps(own | seen | more) + "\n")


def compute() -> None:
    assert float(FRAMEWORK.ones(8).sum()) == 8, "a sum on the device is wrong"


@pytest.mark.accel(devices=1)
@pytest.mark.parametrize("holder", range(HOLDERS))
def test_lease(holder: int, accel: Accel) -> None:
    with noted("test_lease", accel):
        compute()
        (FOLDER / f"holder{holder}").touch()
        while len(here := list(FOLDER.glob("holder[0-9]*"))) < HOLDERS:
            if time.time() - min(it.stat().st_mtime for it in here) > SECONDS_TO_MEET:
                break
            time.sleep(0.02)


@pytest.mark.accel(memory=f"{SHARE_MIB}M")
def test_cap(accel: Accel) -> None:
    with noted("test_cap", accel):
        FRAMEWORK.take(SHARE_MIB // 2)
        try:
            FRAMEWORK.take(SHARE_MIB * 5 // 4)
        except Exception:
            return
        pytest.fail(f"{SHARE_MIB * 5 // 4} MiB were granted under a share of {SHARE_MIB} MiB")


@pytest.mark.xdist_group("memory")
def test_too_much(accel: Accel) -> None:
    if frameworks.PLAN["largest_mib"] is None:
        pytest.skip("the devices' memory is unknown")
    if frameworks.PLAN["draws_on_host"]:
        pytest.skip("the devices draw on the host's memory, which so large a request could fill")
    with noted("test_too_much", accel):
        FRAMEWORK.take(2 * frameworks.PLAN["largest_mib"])


@pytest.mark.xdist_group("memory")
def test_after_too_much() -> None:
    with where_able():
        compute()


@pytest.mark.accel(devices=1)
@pytest.mark.xdist_group("fault")
def test_fault(accel: Accel) -> None:
    with noted("test_fault", accel):
        FRAMEWORK.fault()


@pytest.mark.accel(devices=1)
@pytest.mark.xdist_group("fault")
def test_after_fault() -> None:
    with where_able():
        compute()


@pytest.mark.accel(ranks=2, optional=True, last=True)
def test_ranks(accel: Accel) -> None:
    with where_able():
        total = FRAMEWORK.reduce(accel.rank)
    assert total == 3, f"1 and 2 gave {total}"
