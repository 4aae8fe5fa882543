import os

import fakegpu
import pytest


@pytest.fixture
def broken():
    raise OSError("no fixture")


def whole_or_out_of_memory():
    if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ:
        raise fakegpu.OutOfMemoryError("CUDA out of memory")


def test_own():
    fakegpu.work(0.05)


def test_whole():
    fakegpu.work()
    whole_or_out_of_memory()


def test_wide():
    if len(fakegpu.work()) < 2:
        pytest.skip("needs 2")


def test_pool():
    if len(fakegpu.work()) < 2:
        pytest.skip("needs 2")
    whole_or_out_of_memory()


@pytest.mark.accel(devices=1)
class TestEndings:
    def test_fails(self):
        print('kernel\t<gemm> & "naïve" \x1b[31mred')
        assert 1 + 1 == 3, "arithmetic"

    def test_setup(self, broken):
        pass

    def test_skips(self):
        pytest.skip("not today")

    @pytest.mark.xfail(reason="known")
    def test_xfails(self):
        raise ValueError

    @pytest.mark.xfail(reason="cured")
    def test_xpasses(self):
        pass

    @pytest.mark.accel(devices=64)
    def test_huge(self):
        pass

    @pytest.mark.accel(variants=["shm", "trial", "silent"])
    def test_transport(self):
        print("via", os.environ["TRANSPORT"])
