"""A failure that came in other conditions than plain pytest's is set aside only by a recheck."""

import pytest
from lab import IN_TURN, ONE
from reports import REPORT, attempt_logs, load, own_attempts

ALTERNATIONS = [
    *[("plain-order", "passed"), ("same-order", "failed")] * 3,
    ("plain-order", "passed"),
]
SPLIT = """
    state = []
    @pytest.mark.accel(devices=1)
    def test_prepares(): state.append(1)
"""


@pytest.fixture(autouse=True)
def pool_of_one(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:1:16G", FAKEGPU_CARDS="1")


def test_a_failure_apart_from_its_file_is_set_aside_with_no_claim_about_devices(lab):
    lab.module(SPLIT + "    def test_uses(): assert state, 'not prepared'")
    result = lab.accel(*IN_TURN, REPORT).expect(
        0, "2 passed", "1 test failed apart from the earlier"
    )
    result.expect(
        0, "runs whole from now on:\n  test_it.py::test_uses: AssertionError: not prepared"
    )
    assert "widened" not in result.out and "[[rules]]" not in result.out
    assert own_attempts(lab, "test_uses") == [("first", "failed"), *ALTERNATIONS]


def test_a_file_that_needs_its_order_runs_whole_and_in_the_next_run_each_test_once(lab):
    lab.module("""
        done = []
        @pytest.mark.parametrize("n", range(30))
        def test_step(n):
            fakegpu.meet(2)
            assert done == list(range(n))
            done.append(n)
    """)
    lab.accel("-n", "2", REPORT).expect(0, "30 passed", "runs whole from now on")
    attempts = [own_attempts(lab, name) for name in attempt_logs(lab)]
    assert sum(("same-order", "failed") in own for own in attempts) == 1
    assert max(map(len, attempts)) <= 10

    before = len(lab.journal("met"))
    assert "failed" not in lab.accel("-n", "2").expect(0, "30 passed").out
    again = lab.journal("met")[before:]
    assert [it["test"] for it in again] == [f"test_step[{n}]" for n in range(30)]
    assert len({it["pid"] for it in again}) == 1


def test_another_tests_failure_in_the_whole_file_fails_the_run(lab):
    """The short reference has only the last step, which fails without the others."""
    lab.module("""
        done = []
        @pytest.mark.accel(devices=1)
        @pytest.mark.parametrize("n", range(2))
        def test_step(n): assert len(done) == n; done.append(n)
        def test_victim(): assert len(done) < 2, "polluted"
        def test_uses(): assert len(done) == 2
    """)
    lab.pytest().expect(1, "1 failed, 3 passed", "polluted")
    result = lab.accel(*IN_TURN, REPORT).expect(1, "had passed, and then failed in plain pytest's")
    result.expect(1, "test_it.py::test_victim: AssertionError: polluted")
    assert result.verdicts["test_victim"] == "failed" and len(load(lab)["tests"]) == 4
    lab.accelrun("merge", "run.json").expect(1, "test_victim")


def test_a_polluter_in_an_earlier_file_stays_red(lab):
    lab.module("def test_pollutes(): sys.polluted = True", "test_early.py")
    lab.module(SPLIT + "    def test_victim(): assert not hasattr(sys, 'polluted')")
    result = lab.accel(*IN_TURN).expect(1, "1 test failed only after tests of earlier files")
    result.expect(1, "As in plain pytest, it fails after test_early.py::test_pollutes")
    assert result.verdicts == lab.pytest().verdicts and "flaky" not in result.out


def test_a_polluter_that_plain_pytest_runs_later_is_set_aside_and_named(lab):
    lab.module("def test_victim(): assert not hasattr(sys, 'polluted')")
    lab.module(
        "def test_pollutes(): sys.polluted = True; assert os.getenv('FIXED')", "test_late.py"
    )
    lab.accel(*IN_TURN).expect(1, "1 failed, 1 passed")
    result = lab.accel(*IN_TURN, REPORT, env={"FIXED": "1"})
    result.expect(0, "failed in this run's order", "it ran after test_late.py::test_pollutes")
    assert own_attempts(lab, "test_victim") == [("first", "failed"), *ALTERNATIONS]


def test_a_failure_that_does_not_come_again_is_flaky_stays_red_and_names_its_neighbours(lab):
    lab.module("""
        @pytest.mark.accel(devices=0)
        def test_neighbour():
            fakegpu.meet(2)
            fakegpu.wait_for(lambda: fakegpu.noted("ran"))
        def test_flaky():
            fakegpu.meet(2)
            assert not fakegpu.is_first(), "off by a little"
    """)
    result = lab.accel("-n", "2", REPORT).expect(
        1, "1 failed, 1 passed", "1 flaky test (failed, and"
    )
    result.expect(1, "off by a little; it ran beside test_it.py::test_neighbour", "likely causes")
    passes = [("plain-order", "passed"), ("same-order", "passed")]
    assert own_attempts(lab, "test_flaky") == [("first", "failed"), *passes]
    assert [test.get("flaky") for test in load(lab)["tests"]] == [False, True]


@pytest.mark.parametrize(("flags", "extra"), [([], []), ([ONE], [("by-itself", 2, "failed")])])
def test_a_real_failure_in_a_file_that_was_not_split_costs_at_most_one_attempt(lab, flags, extra):
    lab.env.update(ACCELRUN_RIG="nvidia:2:16G", FAKEGPU_CARDS="2")
    lab.module("def test_before(): fakegpu.work()\ndef test_broken(): assert not fakegpu.work()")
    lab.accel("-n", "1", REPORT, *flags).expect(1, "1 failed, 1 passed")
    assert attempt_logs(lab).get("test_broken", [])[1:] == extra
    assert len(lab.journal()) == 2 + len(extra)


@pytest.mark.parametrize(("recheck", "rechecks"), [("all", 1), ("skips", 0)])
def test_a_red_run_costs_one_recheck_and_lists_the_unchecked_failures(lab, recheck, rechecks):
    broken = "@pytest.mark.parametrize('n', range(12))\n    def test_broken(n): assert False"
    lab.module(f"{SPLIT}    {broken}")
    result = lab.accel(*IN_TURN, REPORT, "--accel-recheck", recheck).expect(
        1, "12 failed, 1 passed"
    )
    result.expect(1, f"{12 - rechecks} failures stood unchecked", "[11] (apart from its file)")
    result.expect(1, "This failure was not rechecked. It ran apart from the earlier tests")
    assert sum(len(own_attempts(lab, name)) - 1 for name in result.verdicts) == rechecks


def test_a_quarantined_failure_is_not_rechecked(lab):
    lab.write("accelrun.toml", "quarantine = ['test_uses']")
    lab.module(SPLIT + "    def test_uses(): assert state")
    lab.accel(*IN_TURN, REPORT).expect(0, "1 passed, 1 xfailed")
    assert attempt_logs(lab) == {}


def test_the_longest_way_to_a_verdict_has_ten_attempts_at_most(lab):
    """It skips for devices, then for memory, and then fails for lack of its file."""
    lab.env.update(ACCELRUN_RIG="nvidia:2:16G", FAKEGPU_CARDS="2")
    lab.module(
        SPLIT
        + """
    def test_uses():
        if fakegpu.count() < 2: pytest.skip("needs 2 devices")
        if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ: pytest.skip("needs 12 GiB")
        assert state
    """
    )
    result = lab.accel(ONE, REPORT)
    own = own_attempts(lab, "test_uses")
    assert own[:3] == [("first", "skipped"), ("more-devices", "skipped"), ("more-memory", "failed")]
    assert len(own) <= 10 and result.code == (own[-1][1] == "failed")


def test_an_unmarked_test_does_not_fail_the_run_for_a_reference_that_has_fewer_devices(lab):
    lab.env.update(ACCELRUN_RIG="nvidia:2:16G", FAKEGPU_CARDS="2")
    lab.module("""
        state = []
        def test_wide(): assert fakegpu.count() == 2
        def test_prepares(): state.append(1)
        @pytest.mark.accel(devices=1)
        def test_uses(): assert state
    """)
    lab.accel("-n", "1").expect(0, "3 passed")
