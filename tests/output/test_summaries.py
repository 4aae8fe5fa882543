"""What the terminal shows at the end of a run."""

# ruff: noqa: F811

import pytest
from snapshots import snapshot, transcript  # noqa: F401


@pytest.fixture(autouse=True)
def one_device(lab):
    """With more devices, timing would decide which of them gets a test."""
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    # pytest's header and tracebacks change with its releases.
    lab.env["PYTEST_ADDOPTS"] = "--no-header --tb=no -n 1"


def test_green(lab, snapshot):
    lab.env["ACCELRUN_RIG"] = "nvidia:2:16G"
    lab.module("""
        pytestmark = pytest.mark.accel(devices=2)
        def test_send(): pass
        def test_receive(): pass
    """)
    assert transcript(lab, "pytest", "--accel") == snapshot


def test_red_after_a_recheck(lab, snapshot):
    lab.module("""
        @pytest.mark.accel(devices=1)
        def test_shape(): pass
        def test_sum(): raise ValueError("wrong sum")
    """)
    assert transcript(lab, "pytest", "--accel", "-n", "2", "--accel-per-device=1") == snapshot


def test_green_after_a_recheck(lab, snapshot):
    lab.module("""
        state = []
        @pytest.mark.accel(devices=1)
        def test_prepares(): state.append(1)
        def test_uses(): assert state, "not prepared"
    """)
    assert transcript(lab, "pytest", "--accel", "-n", "2", "--accel-per-device=1") == snapshot


def test_skips_for_hardware(lab, snapshot):
    lab.module("""
        def test_any(): pass
        @pytest.mark.accel(devices=8)
        def test_wide(): pass
        @pytest.mark.accel(vendor="amd")
        def test_rocm(): pass
    """)
    assert transcript(lab, "pytest", "--accel") == snapshot


def test_flaky(lab, snapshot):
    lab.module("""
        def test_second_time():
            if not os.path.exists("tried"):
                os.mkdir("tried")
                raise OSError("connection reset")
    """)
    assert transcript(lab, "pytest", "--accel", "--accel-retries=1") == snapshot


def test_variants(lab, snapshot):
    lab.write("accelrun.toml", "variants.shm.proof = 'via shm'\nvariants.net.proof = 'via net'")
    lab.module("""
        @pytest.mark.accel(variants=["shm", "net"])
        def test_send(): print("via shm")
    """)
    assert transcript(lab, "pytest", "--accel", "--tb=short") == snapshot


def test_timeout(lab, snapshot):
    lab.module("def test_hangs(): time.sleep(600)")
    command = ["pytest", "--accel", "--accel-timeout=2s", "--tb=short"]
    assert transcript(lab, *command) == snapshot
