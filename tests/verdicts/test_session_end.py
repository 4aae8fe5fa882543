"""The end of a worker's session, and of its process, is what plain pytest's would be."""

import textwrap
import xml.etree.ElementTree as ET

import pytest
from fork_lab import conftest

STARTS = [[], ["--accel-start=spawn"], ["--accel-isolate=test"]]
LEAKS = (
    "import conftest\ndef test_a(): conftest.LEAKS.append(conftest.Tensor())\ndef test_b(): pass"
)
#: Ways in which a conftest fails the run for what a test has left in its process.
CHECKS = {
    "garbage collector": """
        def pytest_sessionfinish(session):
            if any(type(it) is Tensor for it in gc.get_objects()): session.exitstatus = 1
    """,
    "referrers": """
        def pytest_sessionfinish(session):
            if LEAKS and any(it is LEAKS for it in gc.get_referrers(*LEAKS)): session.exitstatus = 1
    """,
    "count after the loop": """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            result = yield
            session.testsfailed += len(LEAKS)
            return result
    """,
    "count in a test": "def pytest_runtest_teardown(item): item.session.testsfailed += len(LEAKS)",
    "terminal summary": """
        def pytest_sessionstart(session): globals().update(SESSION=session)
        def pytest_terminal_summary(terminalreporter):
            if LEAKS or not terminalreporter.stats["passed"]:
                terminalreporter.write_line(f"{len(LEAKS)} tensor " + "leaked")
                SESSION.exitstatus = 1
    """,
}


@pytest.mark.parametrize(
    ("check", "flags"),
    [*((check, []) for check in CHECKS), ("referrers", STARTS[1]), ("referrers", STARTS[2])],
)
def test_a_check_for_leaks_fails_the_run_only_where_there_is_one(lab, check, flags):
    conftest(lab, before="import gc, pytest\nLEAKS = []\nclass Tensor: pass", after=CHECKS[check])
    lab.module(LEAKS)
    lab.pytest().expect(1, "2 passed")
    result = lab.accel(*flags).expect(1, "2 passed", "exit status to 1")
    assert ("1 tensor leaked" in result.out) == (check == "terminal summary")
    lab.accel("-k", "test_b", *flags).expect(0, "1 passed")


@pytest.mark.parametrize("flags", STARTS)
def test_a_test_can_collect_what_was_made_before_the_slow_import(lab, flags):
    made = "import weakref\nclass Model: pass\nMODEL = Model(); MODEL.own = MODEL"
    conftest(lab, before=made + "\nSEEN = weakref.ref(MODEL)")
    lab.module("""
        import conftest, gc
        @pytest.mark.accel(devices=1)
        def test_frees():
            del conftest.MODEL
            gc.collect()
            assert conftest.SEEN() is None and gc.get_freeze_count() == 0
    """)
    lab.accel("--accel-recheck=none", *flags).expect(0, "1 passed")


#: Objects in a cycle, which only the interpreter's last collection finalizes.
FINALIZED = {
    "at import": "KEPT.append(Noisy())",
    "later": "def pytest_sessionstart(): KEPT.append(Noisy())",
    "file": "def pytest_sessionstart(): KEPT.append(open('freed', 'ab')); KEPT[1].write(b'.')",
}


NOISY = """
    import os
    class Noisy:
        {slots}
        def __del__(self, write=os.write, file=os.open("freed", os.O_WRONLY | os.O_APPEND)):
            write(file, b".")
"""


@pytest.mark.parametrize(
    ("case", "home", "slots"),
    [
        *((case, "own", "") for case in FINALIZED),
        ("at import", "site-packages", ""),
        ("at import", "site-packages", "__slots__ = ('takes_no_weak_reference',)"),
        ("later", "site-packages", ""),
    ],
)
def test_every_process_runs_its_finalizers(lab, case, home, slots):
    lab.env["PYTHONPATH"] += f":{lab.write(f'{home}/noisy.py', NOISY.format(slots=slots)).parent}"
    code = """
        import atexit
        from noisy import Noisy
        KEPT = []; KEPT.append(KEPT)
        atexit.register(globals().pop, "KEPT")
    """
    freed = lab.write("freed", "")
    conftest(lab, before=textwrap.dedent(code) + FINALIZED[case])
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    lab.accel().expect(0, "2 workers started (1 forked)")
    assert freed.read_text() == "...", "the controller, the collector and the fork"


@pytest.mark.torch
@pytest.mark.parametrize("flags", [[], ["-s"]])
def test_real_triton_is_shared_and_says_nothing_at_the_exit(lab, flags):
    lab.write("conftest.py", "import triton")
    lab.module("@pytest.mark.accel(devices=1)\ndef test_a(): pass")
    result = lab.accel("--accel-start=fork", *flags).expect(0, "(1 forked)")
    assert not result.err and "nanobind" not in result.out


SCRATCH = "import atexit, os, shutil, subprocess\nos.makedirs('scratch', exist_ok=True)\n"
USERS = """
    @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.accel(devices=n)) for n in (1, 2)])
    @pytest.mark.parametrize("seconds", [0, 0.6])
    def test_writes(n, seconds):
        time.sleep(seconds)
        open("scratch/result", "w").close()
"""  # noqa: E501


@pytest.mark.parametrize(
    ("handler", "flags"),
    [
        *(("shutil.rmtree, 'scratch', True", flags) for flags in STARTS),
        ("lambda: subprocess.run(['rm', '-rf', 'scratch'])", []),
    ],
)
def test_an_exit_handler_takes_nothing_from_a_running_or_later_test(lab, handler, flags):
    lab.module(f"{SCRATCH}atexit.register({handler})", "test_files.py")
    lab.module(USERS)
    result = lab.accel("-n", "2", "--accel-recheck=none", *flags)
    result.expect(0, "4 passed", "the exit handler of test_files.py:5")
    assert not (lab.project / "scratch").exists()


def test_the_exit_handlers_of_a_gang_wait_too(lab):
    lab.write("conftest.py", f"{SCRATCH}atexit.register(shutil.rmtree, 'scratch', True)")
    lab.module("""
        @pytest.mark.accel(devices=1, ranks=2)
        def test_ranks(): pass
        @pytest.mark.accel(devices=1)
        @pytest.mark.parametrize("n", range(2))
        def test_writes(n): time.sleep(0.6); open("scratch/result", "w").close()
    """)
    lab.accel("-n", "2", "--accel-recheck=none").expect(0, "3 passed")


def test_an_exit_handler_that_removes_its_own_folder_waits_for_nobody(lab):
    own = "import tempfile\natexit.register(shutil.rmtree, tempfile.mkdtemp('own'))"
    lab.write("conftest.py", f"{SCRATCH}{own}")
    lab.module(USERS)
    assert "exit handler" not in lab.accel("-n", "2").expect(0, "4 passed").out
    assert not list((lab.home / "tmp").glob("*own"))


@pytest.mark.parametrize("flags", [["-n", "3"], ["--accel-isolate=test"]])
def test_an_error_in_a_shared_teardown_is_shown_once(lab, flags):
    case = """
        class Test{}(unittest.TestCase):
            @classmethod
            def tearDownClass(cls): raise OSError("not closed")
            def test_a(self): time.sleep(0.2)
            def test_b(self): time.sleep(0.2)
            def test_c(self): time.sleep(0.2)
    """
    lab.module(case.format("One") + case.format("Other"))
    lab.pytest().expect(1, "6 passed, 2 errors")
    result = lab.accel(*flags).expect(1, "6 passed, 2 errors")
    assert result.out.count("accelrun: failed: ") == 2


def test_what_tests_record_for_junit_is_in_its_file(lab):
    lab.module("""
        @pytest.fixture(scope="session", autouse=True)
        def describe(record_testsuite_property): record_testsuite_property("driver", 580)
        @pytest.mark.parametrize("n", range(2))
        def test_a(n, record_xml_attribute): record_xml_attribute("assertions", n)
        def test_dies(record_testsuite_property):
            record_testsuite_property("last", "words")
            os._exit(1)
    """)
    result = lab.accel("--accel-isolate=test", "-o", "junit_family=xunit1").expect(1, "2 passed")
    suite = ET.parse(result.junit).find("testsuite/properties")
    properties = [(it.get("name"), it.get("value")) for it in suite]
    assert sorted(properties)[1:] == [("driver", "580"), ("last", "words")]
    attributes = {case.get("name"): case.get("assertions") for case in result.cases}
    assert attributes == {"test_a[0]": "0", "test_a[1]": "1", "test_dies": None}
