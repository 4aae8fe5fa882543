"""What makes a run fast, tested by what it does and never by the clock."""

import os

import pytest
from lab import ONE

CACHE = """
    def test_a():
        folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
        found = folder and os.path.isdir(folder) and os.listdir(folder)
        fakegpu.note("cache", folder=folder, found=found)
        if folder and "accelrun" in folder:
            assert os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] == "0"
            os.makedirs(folder, exist_ok=True)
            with open(f"{folder}/{os.getpid()}", "wb") as entry: entry.write(bytes(700_000))
            warnings.warn("Error reading persistent compilation cache entry for 'jit_f'")
"""


def test_a_runs_cache_is_removed_and_a_kept_one_stays_within_its_limit(lab):
    lab.module(CACHE)
    lab.accel("-W", "error").expect(0)
    assert not os.path.exists(lab.journal("cache")[0]["folder"])
    for _ in range(3):
        lab.accel("--accel-cache=keep", env={"ACCELRUN_CACHE_LIMIT": "1M"}).expect(0)
    seen = lab.journal("cache")
    assert [entry["found"] for entry in seen[2:]] == [[str(entry["pid"])] for entry in seen[1:3]]


@pytest.mark.parametrize("where", ["flag", "environment", "conftest"])
def test_the_users_own_cache_is_never_displaced(lab, where):
    lab.module(CACHE)
    if where == "conftest":
        lab.write(
            "conftest.py", "import os\nos.environ.setdefault('JAX_COMPILATION_CACHE_DIR', 'mine')"
        )
    env = {"JAX_COMPILATION_CACHE_DIR": "mine"} if where == "environment" else {}
    lab.accel("--accel-cache", "off" if where == "flag" else "keep", env=env).expect(0)
    assert lab.journal("cache")[0]["folder"] == (None if where == "flag" else "mine")


def test_workers_share_the_cores_unless_the_user_has_chosen(lab):
    lab.module("def test_a(): fakegpu.note('env', env=dict(os.environ))")
    lab.accel("-n", "1").expect(0)
    lab.accel("-n", "512").expect(0)
    lab.accel(env={"OMP_NUM_THREADS": "7"}).expect(0)
    alone, crowded, chosen = (entry["env"] for entry in lab.journal("env"))
    assert int(crowded["OMP_NUM_THREADS"]) == max(1, int(alone["OMP_NUM_THREADS"]) // 16)
    assert alone["OPENBLAS_NUM_THREADS"] == alone["OMP_NUM_THREADS"]
    assert chosen["OMP_NUM_THREADS"] == "7" and "OPENBLAS_NUM_THREADS" not in chosen


def test_workers_start_while_the_collector_is_still_at_work(lab):
    lab.module("""
        if fakegpu.count() == 1: open("worker is here", "w").close()
        while not os.path.exists("worker is here"): time.sleep(0.02)
        def test_a(): pass
    """)
    lab.accel(ONE, "-n", "2").expect(0, "1 passed")


def test_history_puts_the_longest_test_first(lab):
    lab.module("""
        @pytest.mark.parametrize("n", range(8))
        def test_a(n): fakegpu.work(1 if n == 7 else 0.01)
    """)
    for _ in range(2):
        lab.accel("-n", "2").expect(0)
    second_run = lab.journal()[8:]
    longest = next(use for use in second_run if use["test"] == "test_a[7]")
    assert next(use for use in second_run if use["pid"] == longest["pid"]) == longest


@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_a_worker_leaves_out_only_modules_that_change_nothing(lab, start):
    many = "@pytest.mark.parametrize('n', range(3000))\ndef test_many(n): pass"
    lab.module("fakegpu.visible()\ndef test_first(): pass", "test_a.py")
    lab.module(many, "test_inert.py")
    lab.module(f"os.environ['SET_ON_IMPORT'] = '1'\n{many}", "test_loud.py")
    lab.module(
        """
        @pytest.mark.accel(devices=2)
        def test_wide():
            assert os.environ["SET_ON_IMPORT"] and "test_inert" not in sys.modules
    """,
        "test_wide.py",
    )
    lab.accel("-k", "wide", "--accel-start", start).expect(0, "1 passed")


def test_a_worker_that_was_started_on_a_guess_cannot_end_the_run(lab):
    lab.write(
        "conftest.py",
        """
        import os, time, fakegpu, pytest
        def pytest_collection():
            if fakegpu.count() == 1:
                open("tried", "w").close()
                pytest.exit("this suite needs two devices")
            while not os.path.exists("tried"): time.sleep(0.02)
            time.sleep(1)
    """,
    )
    lab.module("@pytest.mark.accel(devices=2)\ndef test_a(): pass")
    lab.accel(ONE, "-n", "2").expect(0, "1 passed")
