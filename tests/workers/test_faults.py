"""Crashes, signals and bad input during a run."""

import os
import signal

import pytest
from lab import alive, parent, wait_for

HANGS = """
    @pytest.fixture(scope="session", autouse=True)
    def session():
        yield
        fakegpu.note("torn down")

    def test_done(): pass

    def test_hangs():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        fakegpu.note("hangs", child=child.pid)
        time.sleep(600)

    def test_never(): pass
"""


def hanging_run(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module(HANGS)
    job = lab.start_pytest("--accel", "-n", "1")
    return job, wait_for(lambda: lab.journal("hangs"))[0]


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os._exit(0)", "status 0"),
    ],
)
def test_a_worker_that_dies_fails_only_its_test(lab, death, words):
    lab.module(f"def test_a(): pass\ndef test_dies(): {death}\ndef test_z(): pass")
    result = lab.accel("-n", "1").expect(1, words)
    assert result.verdicts == {"test_a": "passed", "test_dies": "failed", "test_z": "passed"}


def test_a_crash_in_teardown_does_not_cost_the_next_test(lab):
    lab.module("def test_a(request): request.addfinalizer(os.abort)\ndef test_b(): pass")
    assert lab.accel("-n", "1").verdicts == {"test_a": "failed", "test_b": "passed"}


@pytest.mark.parametrize(
    "end", ["raise RuntimeError('no driver')", "print('no driver'); os.abort()"]
)
def test_a_worker_that_cannot_start_ends_the_run_with_its_output(lab, end):
    lab.write(
        "conftest.py",
        f"""
        import os, fakegpu
        def pytest_configure():
            if "PYTEST_XDIST_WORKER" in os.environ:
                fakegpu.note("start")
                if os.path.exists("collected"):
                    {end}
        def pytest_collection_finish(): open("collected", "w").close()
    """,
    )
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    env = {"PYTHONUNBUFFERED": "1"}
    lab.accel("-n", "1", env=env).expect(2, "before it could run a test", "no driver")
    assert 2 <= len(lab.journal("start")) <= 7


def test_a_test_that_a_plugin_swallows_fails_by_name(lab):
    lab.write(
        "conftest.py", "def pytest_runtest_protocol(item): return item.name == 'test_b' or None"
    )
    lab.module("def test_a(): pass\ndef test_b(): pass")
    result = lab.accel().expect(1, "no verdict")
    assert result.verdicts == {"test_a": "passed", "test_b": "failed"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_everything_and_keeps_the_results(lab, number):
    job, hangs = hanging_run(lab)
    os.killpg(job.pid, number)
    result = job.wait().expect(2, "1 passed", "interrupted while running", "test_hangs")
    assert result.verdicts == {"test_done": "passed", "test_hangs": "error"}
    assert lab.journal("torn down")
    assert not alive(hangs["pid"]) and not alive(hangs["child"]) and lab.all_free()
    assert not list((lab.home / "tmp").glob("accelrun-*"))


@pytest.mark.parametrize("victim", ["keeper", "scheduler", "controller"])
def test_sigkill_of_any_part_frees_the_device_only_once_its_processes_are_gone(lab, victim):
    job, hangs = hanging_run(lab)
    keeper = parent(hangs["pid"])
    os.kill({"keeper": keeper, "scheduler": parent(keeper), "controller": job.pid}[victim], 9)
    gone = f"! kill -0 {hangs['pid']} && ! kill -0 {hangs['child']}"
    lab.accelrun("exec", "--", "sh", "-c", gone).expect(0)
    result = job.wait()
    if victim != "controller":
        last = "passed" if victim == "keeper" else "failed"
        assert result.code in (1, 2)
        assert result.verdicts == {
            "test_done": "passed",
            "test_hangs": "failed",
            "test_never": last,
        }


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        ("devices=-1", "devices=-1"),
        ("devices='many'", "many"),
        ("device=2", 'nearest is "devices"'),
        ("memory='lots'", "lots"),
        ("memory=float('nan')", "nan"),
        ("2", "2 has no keyword"),
        ("needs=['nvlnk']", 'nearest is "nvlink"'),
    ],
)
def test_a_bad_marker_is_a_usage_error(lab, marker, words):
    lab.module(f"def test_a(): fakegpu.work()\n@pytest.mark.accel({marker})\ndef test_b(): pass")
    lab.accel().expect(4, "test_it.py::test_b", words)
    lab.pytest().expect(4, "test_it.py::test_b", words)
    assert lab.journal() == []


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["--accel-workers=0"], {}, "'0'"),
        (["--accel-per-device=x"], {}, "'x'"),
        (["--accel-vendor=nvdia"], {}, "nvdia"),
        (["--accel-require=nvidia:two"], {}, "two"),
        (["--accel-policy=pin"], {}, "leave out --accel-policy"),
        ([], {"ACCELRUN_RIG": "nvidia:lots"}, "lots"),
    ],
)
def test_a_bad_flag_or_rig_is_a_usage_error(lab, arguments, env, words):
    lab.module("def test_a(): pass")
    assert "Traceback" not in lab.accel(*arguments, env=env).expect(4, words).text
