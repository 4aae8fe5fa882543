import os
import signal
from pathlib import Path

import fakegpu
import pytest

prepared = []


@pytest.fixture
def broken():
    raise OSError("no fixture")


def whole_or_out_of_memory():
    if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ:
        raise fakegpu.OutOfMemoryError("CUDA out of memory")


def is_first_time(name):
    first = not os.path.exists(name)
    Path(name).touch()
    return first


def test_own():
    fakegpu.work(0.05)


def test_whole():
    fakegpu.work()
    whole_or_out_of_memory()


def test_wide():
    if len(fakegpu.work()) < 2:
        pytest.skip("needs 2")


def test_narrow():
    assert len(fakegpu.work()) > 1, "the result has one shard"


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

    @pytest.mark.accel(retries=2)
    def test_flaky(self):
        assert not is_first_time("flaky"), "chance"

    def test_quarantined_fails(self):
        raise TimeoutError("no rendezvous")

    def test_quarantined_passes(self):
        pass

    @pytest.mark.accel(devices=2, ranks=2)
    def test_ranks(self):
        assert os.environ["WORLD_SIZE"] == "2"


class TestOrderEndings:
    @pytest.mark.accel(devices=2)
    def test_prepares(self):
        prepared.append(True)

    def test_uses(self):
        assert prepared


@pytest.mark.accel(devices=1)
class TestHostEndings:
    @pytest.mark.parametrize("number", range(6))
    def test_sums(self, number):
        fakegpu.work(0.1)
        assert fakegpu.add(1, 1) == 2

    def test_killed(self):
        if is_first_time("killed"):
            Path("root/sys/fs/cgroup/job/memory.events").write_text("oom_kill 1")
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.accel(devices=1)
class TestContextEndings:
    def test_poisons(self):
        fakegpu.poison()

    def test_follows(self):
        fakegpu.work()
