"""The order of tests, and what earlier ones leave in a worker, change no verdict."""

import itertools

from reports import attempt_logs

REPORT = "--accel-report=run.json"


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


def test_a_test_that_needs_anothers_set_up_passes_with_no_claim_about_devices(lab):
    lab.module("""
        state = []
        @pytest.mark.accel(devices=2)
        def test_prepares(): state.append(1)
        def test_uses(): assert state
    """)
    result = lab.accel("-n", "2", REPORT).expect(0, "2 passed", "passed in plain pytest's")
    assert "widened" not in result.out and "[[rules]]" not in result.out
    assert ("plain-order", 2, "passed") in attempt_logs(lab)["test_uses"]


def test_a_refused_fork_that_plain_pytest_meets_too_stays_red_and_names_the_cause(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("""
        import multiprocessing
        def test_starts(): fakegpu.work()
        def test_forks():
            child = multiprocessing.get_context("fork").Process(target=fakegpu.work)
            child.start(); child.join()
            assert child.exitcode == 0
    """)
    result = lab.accel("-n", "1").expect(1, "passed in a fresh worker", "test_it.py::test_starts")
    assert result.verdicts == lab.pytest().verdicts


def test_a_fault_that_nobody_noticed_fails_the_run_and_spares_its_victim(lab):
    lab.module("def test_culprit(): fakegpu.poison()\ndef test_victim(): fakegpu.work()")
    result = lab.accel("-n", "1").expect(1, "poisoned", "test_it.py::test_culprit")
    assert result.verdicts["test_victim"] == "passed"


def test_a_victim_is_spared_when_its_group_runs_again_for_another_test(lab):
    lab.module("""
        def test_broken(): assert False
        def test_culprit(): fakegpu.poison()
        def test_victim(): fakegpu.work()
    """)
    result = lab.accel("-n", "2", "--dist", "loadfile").expect(1, "test_it.py::test_culprit")
    assert result.verdicts["test_victim"] == "passed"


def test_a_failed_test_that_passes_ahead_of_another_is_called_flaky(lab):
    lab.module("""
        @pytest.mark.accel(devices=1)
        def test_flaky():
            first = not os.path.exists("ran")
            open("ran", "w").close()
            assert not first, "off by a little"
        @pytest.mark.accel(devices=1)
        def test_ends_its_worker(): raise MemoryError("CUDA out of memory")
        @pytest.mark.accel(devices=1)
        def test_broken(): assert False
    """)
    lab.accel("-n", "1").expect(1, "3 failed", "1 flaky test", "test_flaky: Assert")
