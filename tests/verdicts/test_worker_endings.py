"""What happens to a worker outside its tests is neither lost nor blamed on a test."""

import pytest
from lab import ONE

IN_WORKERS = "import atexit, os\nif 'PYTEST_XDIST_WORKER' in os.environ:\n    "


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("atexit.register(os.abort)", "SIGABRT"),
        ("atexit.register(os._exit, 3)", "status 3"),
        ("def pytest_sessionfinish(): raise OSError('a leak')", "a leak"),
        ("def pytest_sessionfinish(session): session.exitstatus = 1", "its exit status to 1"),
    ],
)
def test_a_worker_that_ends_badly_fails_the_run_unless_that_is_allowed(lab, code, words):
    lab.write("conftest.py", IN_WORKERS + code)
    lab.module("def test_a(): pass")
    lab.accel().expect(1, "1 passed", words, "allow-exit-errors")
    lab.write("accelrun.toml", "allow-exit-errors = true")
    lab.accel().expect(0, "1 passed", "warning: worker", words)


def test_the_warning_of_a_failed_start_quotes_words_and_no_rule_of_dashes(lab):
    lab.write(
        "conftest.py",
        """
        import os
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("0", "1") and not os.path.exists("failed"):
            open("failed", "w").close()
            def pytest_sessionstart():
                print("-----", "no session folder", "-----", sep="\\n", flush=True)
                os._exit(1)
        """,
    )
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    result = lab.accel("--accel-start=spawn", "-n", "1")
    result.expect(0, "before it could run a test: no session folder")


def test_a_failure_that_was_logged_before_its_worker_ended_is_shown(lab):
    lab.write(
        "conftest.py",
        IN_WORKERS + "def pytest_runtest_logreport(report): report.failed and os._exit(7)",
    )
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): raise ValueError('the ' + 'cause')")
    lab.accel().expect(1, "status 7", "ValueError: the cause")


def test_a_teardown_error_is_shown_when_its_group_runs_again(lab):
    lab.module("""
        @pytest.fixture(scope="module", autouse=True)
        def shared():
            yield
            raise OSError("not " + "closed")
        def test_wide():
            if fakegpu.count() < 2: pytest.skip()
        def test_last(): pass
    """)
    lab.accel(ONE, "--dist", "loadfile").expect(1, "OSError: not closed")


def test_an_interrupt_of_a_tests_forked_child_does_not_end_the_run(lab):
    lab.module("""
        def test_interrupts():
            if (child := os.fork()) == 0:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(60)
            os.waitpid(child, 0)
        def test_next(): pass
    """)
    lab.accel("-n", "1").expect(0, "2 passed")


@pytest.mark.parametrize(
    ("too_few", "counts"),
    [("pytest.skip()", "2 passed"), ("raise ValueError", "1 failed, 1 passed")],
)
def test_another_tests_teardown_error_does_not_go_with_a_retry(lab, too_few, counts):
    lab.module(f"""
        @pytest.fixture(scope="module")
        def shared():
            yield
            raise OSError("not " + "closed")
        def test_user(shared): pass
        def test_wide():
            if fakegpu.count() < 2: {too_few}
    """)
    lab.accel(ONE, "-n", "1").expect(1, "OSError: not closed", f"{counts}, 1 error")


@pytest.mark.parametrize("flags", [[], ["--accel-isolate", "test"]])
@pytest.mark.parametrize(("marked", "code"), [("first", 1), ("last", 0)])
def test_only_the_last_tests_xfail_covers_a_shared_teardown_error(lab, marked, code, flags):
    mark = {marked: "@pytest.mark.xfail(raises=OSError)"}
    lab.module(f"""
        @pytest.fixture(scope="module")
        def shared():
            yield
            raise OSError("not " + "closed")
        {mark.get("first", "")}
        @pytest.mark.accel(devices=1)
        def test_first(shared): pass
        {mark.get("last", "")}
        @pytest.mark.accel(devices=2)
        def test_last(): pass
    """)
    lab.pytest().expect(code)
    assert ("OSError: not closed" in lab.accel(*flags).expect(code).out) == bool(code)
