"""A guessed number of devices changes no verdict, and what it cost is shown."""

import pytest
from lab import ONE
from reports import REPORT, by_name, load

SKIPS_AND_FAILS = """
    def test_skips():
        if fakegpu.count() < 2: pytest.skip()
    def test_fails(): assert fakegpu.count() == 2, "one is too few"
"""


@pytest.mark.parametrize(("recheck", "skips"), [("skips", "passed"), ("none", "skipped")])
def test_recheck_chooses_which_first_attempts_run_again(lab, recheck, skips):
    lab.module(SKIPS_AND_FAILS)
    result = lab.accel(ONE, "-n", "1", "--accel-recheck", recheck)
    assert result.verdicts == {"test_skips": skips, "test_fails": "failed"}
    assert "test_fails (with fewer devices)" in result.out


def test_a_failure_on_one_device_is_listed_in_every_run_and_after_a_merge(lab):
    lab.module(SKIPS_AND_FAILS)
    listed = ["once failed on fewer devices", "test_fails: AssertionError: one is too few"]
    lab.accel(ONE, REPORT).expect(0, *listed)
    lab.accel(ONE).expect(0, *listed)
    lab.accelrun("merge", "run.json", "--history", "merged.json").expect(0)
    lab.accel(ONE, "--accel-history=merged.json", REPORT).expect(0, *listed)
    test = by_name(load(lab))["test_fails"]
    assert (test["attempts"], test["narrow_error"]) == (1, "AssertionError: one is too few")


def test_a_test_that_fails_at_another_line_each_time_stays_red(lab):
    lab.module("""
        def test_wanders():
            if fakegpu.count() == 2: return
            if not os.path.exists("ran"):
                open("ran", "w").close()
                raise ValueError
            raise ValueError
    """)
    assert lab.accel(ONE).expect(1, "1 flaky test").verdicts == {"test_wanders": "failed"}


def test_a_skip_that_the_collector_sees_too_is_not_run_again(lab):
    lab.module("@pytest.mark.skipif(fakegpu.count() < 8, reason='few')\ndef test_eight(): pass")
    lab.accel(ONE, REPORT).expect(0, "1 skipped")
    assert by_name(load(lab))["test_eight"]["attempts"] == 1


@pytest.mark.parametrize(
    "refuse",
    [
        "def pytest_configure():\n if NARROW: raise RuntimeError('one device')",
        "def pytest_sessionstart():\n if NARROW: pytest.exit('one device')",
        "def pytest_runtest_setup():\n if NARROW: pytest.exit('one device')",
        "def pytest_collection_modifyitems(items):\n if NARROW: items.clear()",
    ],
    ids=["cannot-start", "exits-at-start", "exits-in-a-test", "deselects"],
)
def test_a_suite_that_refuses_one_device_runs_on_all(lab, refuse):
    narrow = "fakegpu.visible() == 1"
    lab.write("conftest.py", f"import fakegpu, pytest\nNARROW = {narrow}\n{refuse}")
    lab.module("def test_a(): fakegpu.work()\ndef test_b(): fakegpu.work()")
    lab.accel(ONE).expect(0, "2 passed")
    assert lab.widths("test_a") == lab.widths("test_b") == [2]


def test_another_projects_marker_is_only_a_guess(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:4:16G"
    lab.write("pytest.ini", "[pytest]\nmarkers = world_size")
    lab.module("""
        @pytest.mark.world_size(2)
        def test_needs_more():
            if len(fakegpu.work()) < 4: pytest.skip()
        @pytest.mark.world_size(8)
        def test_needs_fewer(): fakegpu.work()
    """)
    lab.accel().expect(0, "2 passed")
    assert (lab.widths("test_needs_more"), lab.widths("test_needs_fewer")) == ([2, 4], [4])


def test_an_optional_need_that_the_pool_cannot_meet_is_no_skip(lab):
    lab.module("""
        @pytest.mark.accel(devices=4, optional=True)
        def test_unmet(): fakegpu.work()
        @pytest.mark.accel(devices=2, optional=True)
        def test_met(): fakegpu.work()
        @pytest.mark.accel(devices=4)
        def test_required(): fakegpu.work()
    """)
    lab.accel().expect(0, "2 passed, 1 skipped")
    assert (lab.widths("test_unmet"), lab.widths("test_met")) == ([2], [2])
    lab.pytest().expect(0, "2 passed, 1 skipped")


def test_a_class_of_widened_tests_gets_one_rule_that_skips_nothing_without_devices(lab):
    methods = "".join(f"    def test_{n}(self): wide()\n" for n in range(9))
    wide = "def wide():\n    if os.environ.get('SKIP') and fakegpu.count() < 2: pytest.skip()\n"
    lab.module(f"{wide}class TestMesh:\n{methods}")
    result = lab.accel(ONE, env={"SKIP": "1"}).expect(0, "9 tests widened")
    lines = result.out.splitlines()
    assert lines.count("  [[rules]]") == 1
    # Each device counts the tests that ended with it first, and not their 18 attempts.
    assert sum(int(line.split()[-2]) for line in lines if "busy" in line) == 9
    first = lines.index("  [[rules]]")
    lab.write("accelrun.toml", "\n".join(lines[first : first + 3]))
    lab.host()
    lab.accel("-m", "accel").expect(0, "9 passed")


def test_a_workers_number_as_a_device_index_gets_a_hint(lab):
    lab.module("""
        @pytest.mark.accel(devices=1)
        @pytest.mark.parametrize("n", range(2))
        def test_index(n):
            fakegpu.note("here")
            while len(open(os.environ["FAKEGPU_JOURNAL"]).readlines()) < 2: time.sleep(0.01)
            fakegpu.use(int(os.environ["PYTEST_XDIST_WORKER"][2:]))
    """)
    lab.accel("-n", "2", "--accel-recheck=none").expect(1, "takes its worker's number")


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--accel-strict"], 1)])
def test_a_module_that_rewrites_the_mask_is_named(lab, flags, code):
    lab.module("os.environ['CUDA_VISIBLE_DEVICES'] = '1,0'\ndef test_a(): pass", "test_mask.py")
    lab.accel(*flags).expect(code, "1 passed", "test_mask.py rewrote the mask CUDA_VISIBLE_DEVICES")
