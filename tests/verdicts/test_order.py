"""The order of tests, and what earlier ones leave in a worker, change no verdict."""

import itertools

from lab import ONE


def names(lab):
    return [use["test"] for use in lab.journal()]


def test_one_worker_keeps_the_collected_order_whatever_the_shapes_and_history(lab):
    lab.module("""
        def test_a(): fakegpu.work()
        @pytest.mark.accel(devices=2)
        def test_b(): fakegpu.work()
        def test_c(): fakegpu.work(0.3)
    """)
    for _ in range(2):
        lab.accel("-n", "1").expect(0)
    assert names(lab) == ["test_a", "test_b", "test_c"] * 2


def test_alone_meets_no_other_test_and_last_follows_all(lab):
    lab.module("""
        @pytest.mark.accel(last=True)
        def test_last(): fakegpu.work()
        @pytest.mark.accel(alone=True)
        def test_alone(): fakegpu.work(0.3)
        @pytest.mark.parametrize("n", range(6))
        def test_other(n): fakegpu.work(0.1)
    """)
    lab.accel("-n", "3").expect(0, "8 passed")
    for one, other in itertools.permutations(lab.journal(), 2):
        is_before = other["time"] <= one["since"]
        assert is_before or one["test"] != "test_last"
        assert is_before or one["time"] <= other["since"] or one["test"] != "test_alone"


def test_a_refused_fork_that_plain_pytest_meets_too_stays_red(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("""
        import multiprocessing
        def test_starts(): fakegpu.work()
        def test_forks():
            child = multiprocessing.get_context("fork").Process(target=fakegpu.work)
            child.start(); child.join()
            assert child.exitcode == 0
    """)
    result = lab.accel("-n", "1").expect(1, "Cannot re-initialize CUDA in forked subprocess")
    assert result.verdicts == lab.pytest().verdicts


def test_a_victim_is_spared_when_its_group_runs_again_for_another_test(lab):
    lab.module("""
        def test_wide():
            if fakegpu.count() < 2: pytest.skip()
        def test_culprit(): fakegpu.poison()
        def test_victim(): fakegpu.work()
    """)
    result = lab.accel(ONE, "-n", "2", "--dist", "loadfile").expect(1, "test_it.py::test_culprit")
    assert result.verdicts["test_victim"] == "passed"
