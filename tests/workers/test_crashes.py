"""A crash or a timeout loses nothing, and a test leaves nothing wrong for the next."""

import json
import subprocess
import sys

import pytest

WRITES = """
    import logging
    @pytest.fixture
    def loud(): print("from " + "set-up")
    def test_before(): print("from " + "another test")
    def test_ends(loud{fixture}):
        logging.warning("from " + "the log")
        print("from " + "stdout")
        os.write(2, b"from " + b"stderr")
        {end}
"""


@pytest.mark.parametrize("fixture", ["", ", capfd"])
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "time.sleep(60)"])
def test_the_failure_has_what_the_test_had_written(lab, end, fixture):
    lab.module(WRITES.format(end=end, fixture=fixture))
    result = lab.accel("-n", "1", "--accel-timeout=1", "--accel-recheck=none").expect(1, "1 failed")
    written = [f"from {it}" for it in ("set-up", "the log", "stdout", "stderr")]
    assert [result.out.count(it) for it in written] == [1] * 4, result.out
    assert "from another test" not in result.out


def test_a_real_sanitizers_report_is_shown(lab):
    source = "#include <stdlib.h>\nint overflow(void) { return ((volatile int *)malloc(4))[1]; }"
    build = ["cc", "-shared", "-fPIC", "-fsanitize=address", "-o", "libbad.so"]
    subprocess.run([*build, lab.write("bad.c", source)], cwd=lab.project, check=True)
    runtime = lab.run("cc", "-print-file-name=libasan.so").out.strip()
    lab.write("accelrun.toml", f"[variants.asan.env]\nLD_PRELOAD = '{runtime}'")
    lab.module("def test_bad(): import ctypes; ctypes.CDLL('./libbad.so').overflow()")
    result = lab.accel("--accel-variant=asan", env={"ASAN_OPTIONS": "detect_leaks=0"})
    result.expect(1, "AddressSanitizer: heap-buffer-overflow", "in overflow")


def test_each_ranks_output_is_shown(lab):
    lab.module("""
        @pytest.mark.accel(ranks=2)
        def test_ends():
            print("words of rank", os.environ["RANK"])
            fakegpu.note("said")
            while open(os.environ["FAKEGPU_JOURNAL"]).read().count("said") < 2: time.sleep(0.01)
            os._exit(1)
    """)
    lab.accel().expect(1, "Rank 0:\nwords of rank 0", "Rank 1:\nwords of rank 1")


@pytest.mark.parametrize("need", ["devices=1", "ranks=2"])
def test_a_test_that_times_out_runs_its_finally_blocks_and_teardowns(lab, need):
    lab.module(f"""
        @pytest.fixture
        def server():
            yield
            fakegpu.note("undone", what="fixture")
        @pytest.mark.accel({need})
        def test_builds(server):
            try: time.sleep(60)
            finally: fakegpu.note("undone", what="lock")
    """)
    result = lab.accel("--accel-timeout=1").expect(1, "timed out after 1s", "in test_builds")
    assert result.verdicts == {"test_builds": "failed"} and "Interrupt" not in result.out
    undone = sorted(entry["what"] for entry in lab.journal("undone"))
    assert undone == sorted(["fixture", "lock"] * int(need[-1]))


def test_a_test_that_swallows_its_timeout_still_fails(lab):
    lab.module("""
        def test_swallows():
            try: time.sleep(60)
            except BaseException: pass
        def test_next(): pass
    """)
    result = lab.accel("-n", "1", "--accel-timeout=1").expect(1, "timed out after 1s")
    assert result.verdicts == {"test_swallows": "failed", "test_next": "passed"}


@pytest.mark.parametrize(("limit", "plugins"), [(0, []), (2, ["-p", "xdist"])])
def test_max_worker_restart_stops_the_run(lab, limit, plugins):
    lab.module("@pytest.mark.parametrize('n', range(9))\ndef test_a(n): os._exit(1)")
    result = lab.accel(*plugins, "-n", "1", f"--max-worker-restart={limit}")
    result.expect(1, f"stopped by --max-worker-restart={limit}", f" {limit + 1} failed in")
    lab.accel(*plugins, "--max-worker-restart=many").expect(4, "write a whole number")


MASK = 'os.environ["CUDA_VISIBLE_DEVICES"]'


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        (f"del {MASK}", 2),
        (f"{MASK} = '0'; fakegpu.cards()", 2),
        ("monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '0'); import torch; fakegpu.cards()", 2),
        ("monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '0')", 1),
        ("saved = dict(os.environ); os.environ.clear(); os.environ.update(saved)", 1),
    ],
)
def test_a_test_that_changes_the_mask_affects_no_later_test(lab, change, workers):
    lab.env["PYTHONPATH"] += f":{lab.env['PYTHONPATH']}/frameworks"
    lab.module(f"def test_changes(monkeypatch): {change}\ndef test_later(): fakegpu.work()")
    result = lab.accel("-n", "1", env={"CUDA_VISIBLE_DEVICES": "1"})
    result.expect(0, "2 passed", f"{workers} worker")
    assert [use["cards"] for use in lab.journal()] == [[1]]


def test_a_shared_fixtures_mask_holds_for_its_tests_only(lab):
    lab.module(f"""
        @pytest.fixture(scope="class")
        def hide(): {MASK} = ""
        @pytest.mark.usefixtures("hide")
        class TestHidden:
            def test_a(self): assert {MASK} == ""
            def test_b(self): assert {MASK} == ""
        def test_later(): assert len({MASK}.split(",")) == 2
    """)
    lab.accel("-n", "1", "--accel-recheck=none").expect(0, "3 passed", "2 workers started")


MESSAGES = {
    "test_it": "Expected: 3 Got: 2",
    "test_newline": "AssertionError: Not equal to tolerance",
    "test_subtest": "AssertionError: 1 != 2",
}


def test_every_kind_of_failure_has_a_first_line_that_says_something(lab):
    suite = """
        '''
        >>> 1 + 1
        3
        '''
        import numpy, unittest
        def test_newline(): numpy.testing.assert_allclose([1.0], [2.0])
        class TestIt(unittest.TestCase):
            def test_subtest(self):
                with self.subTest(n=1): self.assertEqual(1, 2)
    """
    lab.write("test_it.py", suite)
    result = lab.accel("--doctest-modules", "--accel-report=run.json")
    result.expect(1, *(f"::{name}: {message}" for name, message in MESSAGES.items()))
    for test in json.loads((lab.project / "run.json").read_text())["tests"]:
        assert test["reason"].startswith(MESSAGES[test["id"].rpartition("::")[2]])


FILL = 'os.system("cat /dev/zero >$TMPDIR/fill 2>/dev/null")'


@pytest.mark.parametrize(
    ("room", "test", "flags"),
    [
        ("size=512k", 'print("x" * 200_000)', ""),
        ("size=512k", FILL, ""),
        ("size=512k", f"{FILL}; 1 / 0", "--accel-report=run.json"),
        ("size=64k", 'assert 0, "x" * 9000', "--accel-report=run.json"),
        *((f"nr_inodes={files}", "pass", "--accel-isolate=test") for files in range(4, 23, 3)),
    ],
)
def test_a_temporary_folder_that_fills_is_one_line(lab, room, test, flags):
    lab.module(f"@pytest.mark.parametrize('n', range(200))\ndef test_fills(n): {test}")
    script = f'mount -t tmpfs -o {room} none "$TMPDIR" && exec "$0" -m pytest --accel {flags}'
    result = lab.run(*lab.unshare("--mount"), "sh", "-c", script, sys.executable)
    result.expect(2, "set TMPDIR")
    assert result.text.count(f'no space is left in "{lab.home}/tmp"') == 1, result.text
    assert "INTERNALERROR" not in result.text and "Traceback" not in result.text, result.text
