import pytest


@pytest.fixture(scope="module")
def server(record_testsuite_property):
    record_testsuite_property("server", "1")
    yield


@pytest.mark.accel(variants=["shm"])
def test_pass(server):
    print("via SHM")


@pytest.mark.accel(variants=["shm"])
def test_other():
    pass


def test_fail():
    raise ValueError("planted")
