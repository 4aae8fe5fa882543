"""The errors that users meet most."""

# ruff: noqa: F811

import pytest
from snapshots import snapshot, transcript  # noqa: F401


@pytest.fixture(autouse=True)
def suite(lab):
    lab.env["PYTEST_ADDOPTS"] = "--no-header --no-summary -n 1"
    lab.module("def test_it(): pass")


def test_bad_marker(lab, snapshot):
    lab.module("@pytest.mark.accel(device=2)\ndef test_it(): pass")
    assert transcript(lab, "pytest", "--accel") == snapshot


def test_bad_setting(lab, snapshot):
    lab.write("accelrun.toml", 'timout = "1m"')
    assert transcript(lab, "pytest", "--accel") == snapshot


def test_bad_flag_of_the_plugin(lab, snapshot):
    assert transcript(lab, "pytest", "--accel", "--accel-timeout=soon") == snapshot


def test_bad_flag_of_the_binary(lab, snapshot):
    assert transcript(lab, "accelrun", "exec", "--device", "2", "--", "true") == snapshot


def test_unmet_requirement(lab, snapshot):
    assert transcript(lab, "pytest", "--accel", "--accel-require=nvidia:8") == snapshot


def test_unreachable_host(lab, snapshot):
    lab.tool("ssh", "echo 'ssh: connect to host b port 22: No route to host' >&2; exit 255")
    assert transcript(lab, "pytest", "--accel", "--accel-hosts=localhost,b") == snapshot
