"""A failure shows at once, survives a kill, and goes first in the next run."""

import os
import signal
from pathlib import Path

import pytest
from lab import IN_TURN, ONE, alive, wait_for
from reports import REPORT, by_name, load

#: With one device as the guess, the failure is held, and it is its recheck that stalls.
STALLS = """
    def stall(): fakegpu.note("stalls"); time.sleep(600)
    def test_fails():
        if not fakegpu.is_first(): stall()
        print("said before failing")
        raise ValueError("wrong sum")
    def test_stalls(): stall()
"""
LINE = "accelrun: failed: test_it.py::test_fails: ValueError: wrong sum"


def stop_tree(pid):
    """Stops a process and all below it, so that none can answer another's end. Gives their ids."""
    try:
        os.kill(pid, signal.SIGSTOP)
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return []
    return [pid, *(it for child in " ".join(lists).split() for it in stop_tree(int(child)))]


@pytest.mark.parametrize("victims", ["pytest", "tree"])
@pytest.mark.parametrize(
    ("flags", "end"), [([], ""), ([ONE], " (it runs again)")], ids=["stands", "held"]
)
def test_a_failure_shows_at_once_and_a_killed_run_keeps_it(lab, flags, end, victims):
    lab.module(STALLS)
    job = lab.start_pytest("--accel", "-n", "1", "-q", REPORT, *flags)
    wait_for(lambda: lab.journal("stalls") and f"{LINE}{end}\n" in job.out)
    tree = stop_tree(job.pid) if victims == "tree" else [job.pid]
    for pid in tree:
        os.kill(pid, signal.SIGKILL)
    job.wait()
    wait_for(lambda: not any(map(alive, tree)) and lab.all_free())
    if victims == "pytest":
        wait_for(lambda: len(load(lab)["tests"]) == 2)
        assert "said before failing" in by_name(load(lab))["test_fails"]["text"]
    test = by_name(load(lab))["test_fails"]
    assert (test["outcome"], test["reason"]) == ("failed", "ValueError: wrong sum")
    lab.accelrun("merge", "run.json").expect(1, "1 failed", "is incomplete")


@pytest.fixture
def names(lab):
    """Two files on one device. Gives the tests that have run since its last call."""
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module(
        "@pytest.mark.parametrize('n', range(4))\ndef test_a(n): fakegpu.work()", "test_a.py"
    )
    lab.module("""
        state = []
        def test_prepares(): state.append(fakegpu.work())
        def test_bad(): fakegpu.work(); assert not state or os.environ.get("FIXED")
        def test_after(): fakegpu.work()
    """)

    def names():
        found = [use["test"] for use in lab.journal()]
        (lab.home / "journal").unlink()
        return found

    return names


def test_a_failure_goes_first_in_the_next_run_behind_the_same_tests_until_it_passes(lab, names):
    lab.accel(*IN_TURN).expect(1, "1 failed, 6 passed")
    collected = names()
    lab.accel(*IN_TURN, env={"FIXED": "1"}).expect(0)
    assert names()[:2] == ["test_prepares", "test_bad"] != collected[:2]
    lab.accel(*IN_TURN, env={"FIXED": "1"}).expect(0)
    assert names() == collected


def test_a_shards_failure_goes_first_through_a_merged_history(lab, names):
    for shard in "12":
        lab.accel(
            *IN_TURN, "--dist=loadfile", f"--accel-shard={shard}/2", f"--accel-report={shard}"
        )
    lab.accelrun("merge", "1", "2", "--history=history.json").expect(1, "1 failed, 6 passed")
    names()
    flags = ("--accel-shard=1/1", "--accel-history=history.json", "--cache-clear")
    lab.accel(*IN_TURN, *flags, "-x").expect(1)
    assert names() == ["test_prepares", "test_bad"]


def test_stepwise_runs_in_one_process_in_order_and_goes_on_from_its_failure(lab, names):
    header = "1 worker (--stepwise runs the tests in order)"
    lab.accel("--sw", "-n", "4").expect(2, "1 failed, 5 passed", header)
    assert len({use["pid"] for use in lab.journal()}) == 1
    assert names() == [*(f"test_a[{n}]" for n in range(4)), "test_prepares", "test_bad"]
    lab.accel("--sw", "-n", "4").expect(0, "2 passed")
    assert names() == ["test_bad", "test_after"]
