"""Declared retries, and the quarantine."""

import json
import xml.etree.ElementTree as ET

import pytest
from lab import ONE

TRIES = """
    def tries():
        fakegpu.note("try", own=os.getpid())
        name = os.environ["PYTEST_CURRENT_TEST"].split("::")[1].split()[0]
        return sum(f'"{name}"' in line for line in open(os.environ["FAKEGPU_JOURNAL"]))
"""


def children(cases):
    return {case.get("name"): [it.tag for it in case if it.tag != "properties"] for case in cases}


def test_a_pass_on_a_retry_is_flaky_a_skip_clears_nothing_and_every_attempt_is_reported(lab):
    lab.module(
        TRIES
        + """
    pytestmark = pytest.mark.accel(devices=1)
    def test_third_time(): assert tries() == 3, "unlucky"
    def test_fourth_time(): assert tries() == 4
    def test_crashes_once():
        if tries() == 1: os.abort()
    def test_skips_then():
        if tries() > 1: pytest.skip("gone")
        assert False
    @pytest.mark.accel(retries=0)
    def test_may_not(): assert tries() == 2
    """
    )
    flags = ["--accel-retries=2", "--accel-recheck=none", "--accel-report=report.json"]
    result = lab.accel(*flags).expect(1, "3 failed, 2 passed", "2 flaky tests passed on a retry:")
    result.expect(1, "test_third_time (after 2 failures): AssertionError: unlucky")
    expected = {
        "test_third_time": ["flakyFailure"] * 2,
        "test_fourth_time": ["failure", "rerunFailure", "rerunFailure"],
        "test_crashes_once": ["flakyFailure"],
        "test_skips_then": ["failure"],
        "test_may_not": ["failure"],
    }
    assert children(result.cases) == expected
    traces = [it.text for case in result.cases for it in case.iter("stackTrace")]
    assert sum("unlucky" in it for it in traces) == 2 and sum("SIGABRT" in it for it in traces) == 1
    assert len({it["own"] for it in lab.journal("try", "test_third_time")}) == 3
    tests = json.loads((lab.project / "report.json").read_text())["tests"]
    assert [(it["why"], it["outcome"]) for it in tests[3]["attempt_log"]] == [
        ("first", "failed"),
        ("retry", "skipped"),
        ("retry", "skipped"),
    ]
    lab.accelrun("merge", "report.json", "--junit=merged.xml").expect(1, "Flaky (passed on a")
    assert children(ET.parse(lab.project / "merged.xml").iter("testcase")) == expected


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("assert len(fakegpu.cards()) == 2", 0, "1 test widened"),
        ("assert tries() > 2", 1, "1 flaky test (failed, and also passed)"),
    ],
)
def test_retries_come_before_a_recheck_and_do_not_hide_a_need_for_devices(lab, body, code, words):
    lab.module(TRIES + f"    def test_flaky(): assert tries() > 1\n    def test_it(): {body}")
    result = lab.accel(ONE, "--accel-retries=1").expect(code, words, "1 flaky test passed")
    assert result.verdicts == {"test_flaky": "passed", "test_it": ["passed", "failed"][code]}


def test_rules_for_retries_hold_beside_other_rules_and_a_tests_own_marker(lab):
    lab.write(
        "accelrun.toml",
        """
        rules = [
            { match = "test_", need = { retries = 1 } },
            { match = "ruled", need = { devices = 2 } },
        ]
        """,
    )
    lab.module(
        TRIES
        + """
    def test_ruled(): assert (tries(), len(fakegpu.cards())) == (2, 2)
    @pytest.mark.accel(devices=2)
    def test_marked(): assert (tries(), len(fakegpu.cards())) == (2, 2)
    @pytest.mark.accel(devices=2, retries=0)
    class TestOwn:
        def test_inside(self): assert False
    """
    )
    result = lab.accel("--accel-recheck=none").expect(1, "1 failed, 2 passed")
    assert children(result.cases)["test_inside"] == ["failure"]


def test_a_quarantined_test_runs_and_gates_nothing_and_merge_says_which_pass_everywhere(lab):
    lab.write("accelrun.toml", "quarantine = ['::test_q_']")
    lab.module("""
        def test_q_fails(): assert False, "still broken"
        def test_q_crashes(): os.abort()
        def test_q_passes(): pass
        def test_q_in_one_lane(): assert os.environ["LANE"] == "a"
        @pytest.mark.accel(retries=1)
        def test_flaky_in_one_lane():
            if os.environ["LANE"] == "b" and not os.path.exists("once"):
                open("once", "w")
                raise OSError("in lane b")
    """)
    first = lab.accel("-x", "-rx", "--accel-report=a.json", env={"LANE": "a"})
    first.expect(0, "3 passed, 2 xfailed", "test_q_fails - quarantined", "still broken")
    first.expect(0, "2 quarantined tests failed", "2 quarantined tests passed on the first attempt")
    lab.accel("--accel-report=b.json", env={"LANE": "b"}).expect(0, "2 passed, 3 xfailed")
    lab.accelrun("merge", "a.json", "b.json").expect(
        0,
        "Flaky (passed on a retry):\n  test_it.py::test_flaky_in_one_lane: OSError: in lane b\n"
        "Quarantined, and passing now:\n  test_it.py::test_q_passes\n3 passed",
    )


def test_the_summarys_advice_fits_retries_that_were_declared(lab):
    lab.module(
        TRIES
        + """
    @pytest.mark.accel(devices=2, retries=1)
    def test_it():
        assert tries() == 2
        time.sleep(6)
    """
    )
    lab.accel().expect(0, "to save the most time: fix the tests that use up their retries")
