"""`accelrun explain` on planted causes. Its search is tested in Rust, and here its trials."""

import os
import signal

import pytest
from lab import ACCELRUN, ONE, wait_for

TEST = "test_it.py::test_it"


def record(lab, *flags):
    return lab.accel("--accel-report=run.json", "--accel-recheck=none", *flags).expect(1)


def explain(lab, code=0):
    return lab.accelrun("explain", "--json", "run.json", TEST).expect(code).json


def test_a_polluter_among_500_tests_is_named_in_15_runs(lab):
    lab.module("""
        state = []
        @pytest.mark.parametrize("number", range(500))
        def test_many(number): state.extend([1] * (number == 317))
        def test_it(): assert not state
    """)
    record(lab, "-n", "1")
    last_failed = (lab.project / ".pytest_cache/v/cache/lastfailed").read_text()
    result = lab.accelrun("explain", "run.json", TEST).expect(0, "run 2, by itself: passed")
    answer, cure = result.out.splitlines()
    assert answer == "It fails only after test_it.py::test_many[317], and passes by itself."
    assert 'isolate = "test"' in cure and "run 16," not in result.err
    assert (lab.project / ".pytest_cache/v/cache/lastfailed").read_text() == last_failed


@pytest.mark.slow
def test_a_card_that_gives_wrong_results_is_named(lab):
    lab.module("@pytest.mark.accel(devices=1)\ndef test_it(): assert fakegpu.cards() != [1]")
    holder, _ = lab.holding()
    record(lab)
    holder.process.terminate()
    found = explain(lab)
    assert (found["cause"], found["culprits"]) == ("card", ["sim-nvidia-1"])
    assert [run["outcome"] for run in found["runs"]] == ["failed", "passed"] * 6


@pytest.mark.slow
def test_a_need_for_two_devices_is_named(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.module("def test_it(): assert fakegpu.count() >= 2")
    record(lab, ONE)
    found = explain(lab)
    assert found["cause"] == "number-of-devices" and "{ devices = 2 }" in found["cure"]


@pytest.mark.slow
def test_a_neighbour_that_holds_a_file_is_named(lab):
    lab.module(
        """
        def test_holds():
            with open("held", "w") as file:
                __import__("fcntl").lockf(file, 2)
                fakegpu.wait_for(lambda: os.path.exists("tried"))
            os.remove("held"), os.remove("tried")
    """,
        "test_holder.py",
    )
    lab.module("""
        def test_it():
            if "WAITS" in os.environ: fakegpu.wait_for(lambda: os.path.exists("held"))
            if os.path.exists("held"):
                open("tried", "w").close()
                raise BlockingIOError("another test holds the file")
    """)
    lab.accel("--accel-report=run.json", "--accel-recheck=none", "-n2", env={"WAITS": "1"})
    found = explain(lab)
    assert (found["cause"], found["culprits"]) == ("neighbour", ["test_holder.py::test_holds"])


@pytest.mark.slow
def test_a_fork_is_named(lab):
    lab.write(
        "conftest.py", "import os, time\ntime.sleep(0.11)\nLOADED = os.readlink('/proc/self')"
    )
    lab.module("""
        from conftest import LOADED
        def test_first(): pass
        def test_it(): assert os.readlink("/proc/self") == LOADED
    """)
    record(lab, "--accel-isolate=test", "-n1")
    found = explain(lab)
    assert (found["cause"], found["cure"]) == ("fork", "Run with --accel-start spawn.")


@pytest.mark.slow
def test_a_coin_toss_is_called_flaky(lab):
    lab.module("""
        def test_it():
            fakegpu.note("toss")
            assert __import__("random").Random(len(fakegpu.noted("toss"))).random() > 0.5
    """)
    record(lab)
    found = explain(lab)
    assert found["cause"] == "flaky" and "of 20 runs" in found["answer"]


def test_a_plain_bug_that_crashes_fails_in_every_condition_and_another_error_is_no_answer(lab):
    lab.module("def test_it(): os.abort()")
    record(lab)
    assert explain(lab)["answer"] == "It fails in every condition: 10 of 10 runs."
    lab.module("def test_it(): import missing")
    found = explain(lab, 1)
    assert found["cause"] == "unlike" and "ModuleNotFoundError" in found["answer"]


def test_it_ends_at_its_timeout_or_at_a_signal_and_leaves_nothing_behind(lab):
    lab.module("def test_it(): assert False\ndef test_passes(): pass")
    record(lab)
    lab.accelrun("explain", "run.json", "test_it.py::test_passes").expect(2, "did not fail")
    lab.module("def test_it(): fakegpu.note('hangs'); time.sleep(600)")
    job = lab.start(ACCELRUN, "explain", "run.json", TEST)
    wait_for(lambda: lab.journal("hangs"))
    os.kill(job.pid, signal.SIGTERM)
    job.wait().expect(1, "interrupted")
    lab.accelrun("explain", "--timeout=1s", "run.json", TEST).expect(1, "in the time given")
    assert lab.all_free() and not list((lab.home / "tmp").glob(".tmp*"))
