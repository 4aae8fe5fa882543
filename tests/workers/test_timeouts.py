"""Tests, fixtures and workers that hang, and runs that are cancelled."""

import json
import os
import signal
import subprocess
import sys

import pytest
from lab import ONE, alive, wait_for

#: It holds the interpreter, so no handler of Python's could end it.
HANGS = """
    import ctypes
    def waits_for_a_peer():
        print("rank 1 is late", flush=True)
        fakegpu.note("hang", child=subprocess.Popen(["sleep", "601"]).pid)
        while True: ctypes.PyDLL(None).sleep(600)
"""


def failure(result, name):
    (case,) = (case for case in result.cases if case.get("name") == name)
    return "".join(child.text or "" for child in case)


def test_a_test_fails_at_its_deadline_with_the_stacks_of_its_tree_and_the_next_one_runs(lab):
    lab.module(
        HANGS
        + """
    pytestmark = pytest.mark.accel(devices=2)
    @pytest.fixture
    def stops():
        yield
        os.kill(os.getpid(), signal.SIGSTOP)
    def test_hangs(): waits_for_a_peer()
    def test_teardown(stops): pass
    @pytest.mark.accel(timeout=0)
    def test_exempt(): time.sleep(1.2)
    """
    )
    lab.write("accelrun.toml", 'timeout = "1h"')
    result = lab.accel("--accel-timeout", "1", "--accel-recheck", "none")
    result.expect(1, "timed out after 1s while running test_it.py::test_hangs", "rank 1 is late")
    result.expect(1, "in waits_for_a_peer", "): sleep 601", "in stops", "(stopped")
    assert list(result.verdicts.values()) == ["failed", "failed", "passed"]
    assert (
        "/pluggy/" not in result.out
        and "leaked" not in result.out
        and "import gc" not in result.out
    )
    assert not alive(lab.journal("hang")[0]["child"]) and lab.all_free()


def test_a_hang_for_want_of_devices_is_cured_by_them(lab):
    lab.module("""
        def test_gathers():
            if fakegpu.count() < 2: time.sleep(600)
    """)
    lab.write("accelrun.toml", "timeout = 1")
    lab.accel(ONE).expect(0, "1 test once failed on fewer devices", "timed out after 1s")


def test_a_bad_timeout_is_a_usage_error_that_names_its_place(lab):
    lab.module("@pytest.mark.accel(timeout='soon')\ndef test_it(): pass")
    lab.accel("--accel-timeout=-1").expect(4, "--accel-timeout=-1", "like 30s or 10m")
    lab.accel().expect(4, "test_it.py::test_it", 'timeout="soon"')
    lab.write("accelrun.toml", "\nstart-timeout = true")
    lab.accel().expect(4, "accelrun.toml, line 2", "not a duration")


def test_ten_seconds_are_given_beyond_pytest_timeout_and_to_a_thread_at_the_exit(lab):
    lab.module("""
        import ctypes, threading
        def spins(): time.sleep(600)
        @pytest.mark.accel(devices=0)
        def test_leaves_a_thread(): threading.Thread(target=spins).start()
        @pytest.mark.accel(devices=2)
        @pytest.mark.timeout(0.2)
        def test_hangs():
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            ctypes.PyDLL(None).sleep(600)
    """)
    result = lab.accel("-p", "pytest_timeout").expect(1, "1 failed, 1 passed")
    result.expect(1, "timed out after 10s 200ms", "in test_hangs", "from exiting, in spins (")


def test_a_context_that_never_answers_costs_no_test_its_verdict(lab):
    lab.write(
        "torch/__init__.py",
        """
        import time, types
        cuda = types.SimpleNamespace(pending=False, is_initialized=lambda: cuda.pending)
        cuda.synchronize = lambda: time.sleep(600)
        """,
    )
    lab.module("""
        import torch
        def test_leaves_a_collective(): torch.cuda.pending = True
        def test_after(): assert not torch.cuda.pending
    """)
    result = lab.accel("-n", "1", env={"ACCELRUN_TOOL_TIMEOUT": "0.5"})
    result.expect(0, "2 passed", "test_leaves_a_collective left work pending on its device")


def test_a_start_and_the_end_of_a_session_have_deadlines_too(lab):
    lab.write("accelrun.toml", "start-timeout = 6")
    lab.module(HANGS + "    waits_for_a_peer()", "starts/test_it.py")
    lab.module("def test_it(): sys.has_run = True", "ends/test_it.py")
    lab.module(
        "def pytest_sessionfinish():\n    if hasattr(sys, 'has_run'): time.sleep(600)",
        "ends/conftest.py",
    )
    starts, ends = (lab.start_pytest("--accel", folder) for folder in ("starts", "ends"))
    starts.wait().expect(2, "timed out after 6s (the setting start-timeout)", "in waits_for_a_peer")
    ends.wait().expect(1, "1 passed", "outside any test, in pytest_sessionfinish (")


@pytest.mark.parametrize("start", ["auto", "spawn"])
def test_a_conftest_that_hangs_in_the_users_own_pytest_is_ended_with_its_stack(lab, start):
    lab.write("accelrun.toml", "start-timeout = 3")
    lab.module(
        """
        def asks_the_driver(child):
            fakegpu.note("child", child=child.pid)
            while True: time.sleep(600)
        asks_the_driver(subprocess.Popen(["sleep", "600"]))
        """,
        "conftest.py",
    )
    (lab.home / "tmp").mkdir(exist_ok=True)
    result = lab.accel(f"--accel-start={start}", env={"TMPDIR": str(lab.home / "tmp")})
    result.expect(-signal.SIGTERM, "timed out after 3s (the setting start-timeout) while loading")
    result.expect(-signal.SIGTERM, "in asks_the_driver", "sleep 600")
    assert not any(alive(it["child"]) for it in lab.journal("child")) and lab.all_free()
    assert not list((lab.home / "tmp").iterdir())


def test_a_hook_may_take_longer_than_start_timeout_in_the_users_own_pytest(lab):
    lab.write("accelrun.toml", "start-timeout = 6")
    hook = 'def pytest_configure(config):\n    if not hasattr(config, "workerinput"): time.sleep(7)'
    lab.module(hook, "conftest.py")
    lab.module("def test_it(): pass")
    lab.accel().expect(0, "1 passed")


def test_a_cancelled_run_names_what_was_running_with_its_stacks_everywhere(lab):
    lab.module("""
        def waits(): fakegpu.note("hang"); time.sleep(600)
        def test_passes(): pass
        def test_hangs(): waits()
    """)
    job = lab.start_pytest("--accel", "-n", "1", "--accel-report=report.json")
    wait_for(lambda: lab.journal("hang"))
    assert [test["name"] for test in lab.status()["tests"]] == ["test_it.py::test_hangs"]
    os.kill(job.pid, signal.SIGTERM)
    result = job.wait().expect(2, "stacks of test_it.py::test_hangs:", "in waits\n", "1 passed in")
    assert result.verdicts == {"test_passes": "passed", "test_hangs": "error"}
    assert "in waits" in failure(result, "test_hangs")
    hung = json.loads((lab.project / "report.json").read_text())["tests"][1]
    assert hung["outcome"] == "unfinished" and "cancelled" in hung["reason"]
    assert "in waits" in hung["text"]


def test_a_cancelled_run_does_not_wait_for_an_import_or_a_session_that_hangs(lab):
    lab.module("fakegpu.note('hang'); time.sleep(600)", "starts/test_it.py")
    lab.module("def test_it(): sys.has_run = True", "ends/test_it.py")
    lab.module(
        "def pytest_sessionfinish():\n"
        "    if hasattr(sys, 'has_run'): fakegpu.note('hang'); time.sleep(600)",
        "ends/conftest.py",
    )
    starts, ends = (lab.start_pytest("--accel", "-n1", folder) for folder in ("starts", "ends"))
    wait_for(lambda: len(lab.journal("hang")) == 2)
    for job in (starts, ends):
        os.kill(job.pid, signal.SIGTERM)
    starts.wait().expect(2, "stacks of the collection:", "test_it.py", "in <module>")
    ends.wait().expect(2, "1 passed")
    assert lab.all_free()


def test_deadlines_hold_while_nobody_reads_the_output(lab):
    lab.module("""
        pytestmark = pytest.mark.accel(devices=2)
        def test_floods():
            fakegpu.note("hang")
            while True: print("x" * 1000)
    """)
    command = [sys.executable, "-m", "pytest", "--accel", "-s", "--accel-timeout=1"]
    with subprocess.Popen(command, cwd=lab.project, env=lab.env, stdout=subprocess.PIPE) as run:
        try:
            worker = wait_for(lambda: lab.journal("hang"))[0]["pid"]
            wait_for(lambda: not alive(worker))
        finally:
            output = run.stdout.read()
    assert run.returncode == 1 and b"timed out after 1s" in output
