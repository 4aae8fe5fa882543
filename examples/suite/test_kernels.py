"""A suite as a team might have it. It sleeps in place of computing, so it needs no framework."""

import os
import time

import pytest


@pytest.mark.parametrize("size", [64, 256, 1024, 4096])
def test_matmul(size):
    """Unmarked: it shares its devices with other tests."""
    time.sleep(0.3)
    assert os.environ["ACCELRUN_DEVICES"]


@pytest.mark.accel(memory="12G")
def test_large_batch(accel):
    time.sleep(0.3)
    assert len(accel.devices) == 1


@pytest.mark.accel(devices=2)
def test_all_reduce(accel):
    time.sleep(0.3)
    assert len(set(accel.devices)) == 2


def test_pipeline(accel):
    """Pinned workers would skip this for ever. Here it sees every device."""
    if len(accel.devices) < 2:
        pytest.skip("needs 2 devices")
    time.sleep(0.3)
    assert len(set(accel.devices)) == len(accel.devices)


@pytest.mark.accel(devices=2, needs=["multicast"])
def test_multimem(accel):
    assert len(accel.devices) == 2
