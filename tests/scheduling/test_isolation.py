"""Which tests share a process: isolated ones, small selections, and similar sizes."""

import re

import pytest
from lab import ONE, wait_for

PAIR = "def test_a(): fakegpu.work()\ndef test_b(): fakegpu.work()\n"


def processes(lab):
    return len({use["pid"] for use in lab.journal()})


@pytest.mark.parametrize(
    ("flags", "marker", "count"),
    [
        ([], "", 1),
        (["--accel-isolate=file"], "", 2),
        (["--accel-isolate=test"], "", 4),
        (["--accel-isolate=test", "--accel-start=spawn"], "", 4),
        (["--forked"], "", 4),
        (["--strict-markers"], "forked", 4),
        ([], "accel(isolate='test')", 4),
        (["--accel-isolate=test"], "accel(isolate='file')", 2),
    ],
)
def test_each_isolated_test_or_file_has_a_process(lab, flags, marker, count):
    for name in "xy":
        lab.module(f"pytestmark = pytest.mark.{marker}\n" * bool(marker) + PAIR, f"test_{name}.py")
    lab.accel("-n", "1", *flags).expect(0, "4 passed")
    assert processes(lab) == count


def test_an_isolated_test_meets_no_state_of_others_and_leaves_none(lab):
    lab.module("""
        state = []
        def test_before(): state.append("before")
        @pytest.mark.accel(isolate="test")
        def test_isolated(): assert not state; state.append("isolated")
        def test_after(): assert "isolated" not in state
    """)
    lab.accel("-n", "1", "--accel-recheck=none").expect(0, "3 passed")


def test_with_pytest_forked_installed_no_fork_happens_inside_the_worker(lab):
    lab.module("""
        @pytest.mark.forked
        def test_a(): assert open(f"/proc/{os.getppid()}/cmdline").read().startswith("accelrun")
    """)
    lab.accel("-p", "pytest_forked").expect(0, "1 passed")


def test_a_bad_value_is_a_usage_error(lab):
    lab.module("@pytest.mark.accel(isolate=True)\ndef test_a(): pass")
    lab.accel().expect(4, 'isolate=true: write "test" or "file"')
    lab.pytest("--accel-isolate=test").expect(4, "--accel-isolate needs --accel")


@pytest.mark.parametrize(
    "ending",
    [
        "import atexit; atexit.register(os.abort)",
        "global kept; kept = type('Dies', (), {'__del__': lambda _: os.abort()})()",
        "import threading; threading.Timer(0.3, os.abort).start()",
    ],
)
def test_an_isolated_process_that_ends_badly_fails_the_run(lab, ending):
    lab.module(f"def test_a(): {ending}")
    lab.accel("--accel-isolate=test").expect(1, "1 passed", "SIGABRT", "outside any test")


@pytest.mark.parametrize("selection", [["-k", "test_a or test_b"], ["test_it.py::test_a"]])
def test_a_small_selection_runs_in_one_process_with_the_whole_pool(lab, selection):
    lab.module("def test_a(): assert len(fakegpu.work()) == 1\ndef test_b(): fakegpu.work()")
    result = lab.accel(ONE, *selection).expect(1, "1 failed", "1 worker started")
    assert lab.widths("test_a") == [2] and "flaky" not in result.out


def test_a_small_selection_waits_for_its_lease(lab):
    lab.module(PAIR)
    holder, _ = lab.holding("--devices", "2")
    job = lab.start_pytest("--accel", "test_it.py::test_a")
    wait_for(lambda: "waiting for devices" in job.out)
    assert not lab.journal()
    holder.process.terminate()
    job.wait().expect(0, "1 passed")


def test_declared_sizes_within_a_quarter_share_a_worker(lab):
    lab.module(
        "\n".join(
            f"@pytest.mark.accel(memory='{mib}M')\ndef test_{mib}(): fakegpu.work(gib=1)"
            for mib in (4000, 4500, 5000, 8000)
        )
    )
    lab.accel("-n", "1").expect(0, "4 passed")
    pids = [use["pid"] for use in lab.journal()]
    assert pids[0] == pids[1] == pids[2] != pids[3]


def test_the_summary_adds_the_time_up_and_names_the_largest_loss(lab):
    lab.module("""
        def test_a():
            time.sleep(3)
            if "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ: pytest.skip("needs more memory")
    """)
    out = lab.accel().expect(0, "to save the most time: declare what the retried tests need").out
    whole = float(re.search(r"started.*, ([\d.]+) s", out)[1])
    line = re.search(r"average time per device: (.*)", out)[1]
    parts = {what: float(seconds) for seconds, what in re.findall(r"([\d.]+) s ([a-z ]+)", line)}
    assert len(parts) == 5 and parts["in retries"] >= 3
    assert sum(parts.values()) == pytest.approx(whole, abs=0.31)
