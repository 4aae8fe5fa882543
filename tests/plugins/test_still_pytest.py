"""Under `--accel`, pytest and its plugins behave as they do without it."""

import re
import xml.etree.ElementTree as ET

import pytest
from lab import ONE

EVERY_KIND = '''
    def add(a, b):
        """
        >>> add(1, 2)
        3
        """
        return a + b

    class Odd(UserWarning): pass

    @pytest.fixture
    def bad_setup(): raise OSError("no setup")

    @pytest.fixture(scope="class")
    def bad_teardown():
        yield
        raise OSError("no teardown")

    def test_pass(record_property): record_property("thing", Odd("text"))
    def test_fail():
        print("printed \\udcff by the test")
        assert [1] == [2]
    def test_error(bad_setup): pass
    def test_skip(): pytest.skip("not today")
    def test_warn(): warnings.warn("careful", Odd)
    def test_exit(): sys.exit(3)
    @pytest.mark.xfail(reason="known")
    def test_xfail(): assert False
    @pytest.mark.xfail(strict=True)
    def test_xpass(): pass
    @pytest.mark.parametrize("text", ["a b", "é::[x]"])
    def test_ids(text): pass

    class TestLate:
        def test_teardown(self, bad_teardown): pass

    class Case(unittest.TestCase):
        @classmethod
        def setUpClass(cls): cls.ready = True
        def test_unit(self): self.assertTrue(self.ready)
        @unittest.skip("later")
        def test_unit_skip(self): pass
        @unittest.expectedFailure
        def test_unit_expected(self): self.fail()
'''


@pytest.fixture(autouse=True)
def pool_of_one(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"


def counts(result):
    return re.findall(r"\d+ [a-z]+", result.out.splitlines()[-1].rpartition(" in ")[0])


def assert_same(lab, *arguments):
    plain, ours = lab.pytest(*arguments), lab.accel(*arguments)
    assert (ours.code, counts(ours)) == (plain.code, counts(plain)), ours.text
    assert ours.verdicts == plain.verdicts
    return ours


@pytest.mark.parametrize("devices", ['"all"', "1"])
def test_every_kind_of_result_is_plain_pytests(lab, devices):
    lab.env["ACCELRUN_RIG"] = "nvidia:2:16G"
    lab.write("accelrun.toml", f"default-devices = {devices}")
    lab.module(EVERY_KIND)
    lab.module("pytest.skip('whole module', allow_module_level=True)", "test_gone.py")
    result = assert_same(lab, "--doctest-modules", "-ra", "-o", "junit_family=legacy")
    result.expect(1, "assert [1] == [2]", "by the test", "Odd: careful", "not today", "no teardown")
    assert '<property name="thing" value="text"' in result.junit.read_text()


def test_a_failing_subtest_fails_the_run(lab):
    lab.module("""
        def test_fixture(subtests):
            for n in range(3):
                with subtests.test(n=n): assert n != 1

        class Case(unittest.TestCase):
            def test_unit(self):
                for n in range(3):
                    with self.subTest(n=n): self.assertNotEqual(n, 2)
    """)
    assert_same(lab, "-v").expect(1, "(n=1)", "(n=2)")


@pytest.mark.parametrize(
    "arguments",
    [["-k", "one or two"], ["-m", "slow"], ["-k", "nothing"], ["test_it.py::test_two"]],
)
def test_selection(lab, arguments):
    lab.module("def test_one(): pass\ndef test_two(): pass\n@pytest.mark.slow\ndef test_3(): pass")
    assert_same(lab, *arguments)


@pytest.mark.parametrize(("flag", "ran"), [("-x", 2), ("--maxfail=2", 4)])
def test_the_run_stops_at_the_last_allowed_failure(lab, flag, ran):
    lab.module("""
        @pytest.mark.parametrize("n", range(8))
        def test_a(n):
            fakegpu.work()
            assert n % 2 == 0
    """)
    lab.accel(flag, "-n", "1").expect(1, "stopping after")
    assert len(lab.journal()) == ran


def test_last_failed_and_new_first_remember_the_run(lab):
    lab.module("def test_good(): pass\ndef test_bad(): assert os.environ.get('FIXED')")
    lab.accel().expect(1)
    fixed = lab.accel("--lf", env={"FIXED": "1"}).expect(0, "rerun previous 1 failure")
    assert fixed.verdicts == {"test_bad": "passed"}
    lab.accel("--lf", env={"FIXED": "1"}).expect(0, "2 passed")
    assert "test_good" in (lab.project / ".pytest_cache/v/cache/nodeids").read_text()


@pytest.mark.parametrize("arguments", [[], ["--continue-on-collection-errors"], ["-x"]])
def test_a_collection_error(lab, arguments):
    lab.module("import no_such_module", "test_broken.py")
    lab.module("def test_a(): pass")
    assert "no_such_module" in assert_same(lab, *arguments).out


def test_a_missing_file_is_a_usage_error(lab):
    lab.accel("test_nowhere.py").expect(4, "not found: test_nowhere.py")


def test_pytest_exit_ends_the_run_with_its_code(lab):
    lab.module("def test_a(): pass\ndef test_b(): pytest.exit('enough', 7)\ndef test_c(): pass")
    assert lab.accel("-n", "1").expect(7, "enough").verdicts == {"test_a": "passed"}


def test_output_is_shown_only_under_s(lab):
    lab.module("def test_a(): print('from python'); os.system('echo from a child >&2')")
    assert "from" not in lab.accel().text
    shown = lab.accel("-s")
    assert "from python" in shown.out and "from a child" in shown.err


def test_pyargs_and_collect_only(lab):
    lab.module("def test_a(): pass", "site/shipped/test_it.py")
    lab.write("site/shipped/__init__.py", "")
    lab.env["PYTHONPATH"] += f":{lab.project / 'site'}"
    lab.accel("--pyargs", "shipped").expect(0, "1 passed")
    lab.accel("--pyargs", "shipped", "--collect-only", "-q").expect(0, "test_it.py::test_a")


@pytest.mark.parametrize("xdist", [[], ["-p", "xdist.plugin"]], ids=["alone", "with xdist"])
def test_each_worker_has_a_name_a_folder_and_one_session(lab, xdist):
    lab.module("""
        @pytest.fixture(scope="session", autouse=True)
        def session(worker_id, tmp_path_factory):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            fakegpu.note("up", name=worker_id, base=str(tmp_path_factory.getbasetemp()))
            yield
            fakegpu.note("down")

        @pytest.mark.parametrize("n", range(12))
        def test_a(n, tmp_path): (tmp_path / "file").touch(exist_ok=False)
    """)
    lab.accel("-n", "3", *xdist).expect(0, "12 passed")
    ups = lab.journal("up")
    assert sorted(up["name"] for up in ups) == ["gw0", "gw1", "gw2"]
    assert len({up["base"] for up in ups}) == len(lab.journal("down")) == 3
    assert len({up["base"].rpartition("/")[0] for up in ups}) == 1


def test_teardown_hooks_see_the_true_next_test(lab):
    lab.write(
        "conftest.py",
        """
        import fakegpu
        def pytest_runtest_teardown(item, nextitem):
            fakegpu.note("next", name=nextitem and nextitem.name)
    """,
    )
    lab.module("def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    lab.accel("-n", "1").expect(0)
    assert [entry["name"] for entry in lab.journal("next")] == ["test_b", "test_c", None]


def test_coverage_of_all_workers_is_combined(lab):
    lab.use_installed_plugins()
    lab.write("code_under_test.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(4)))
    lab.module("""
        import code_under_test
        def test_0(): code_under_test.f0()
        def test_1(): code_under_test.f1()
        @pytest.mark.accel(devices=1)
        def test_2(): code_under_test.f2()
    """)
    for arguments in (["-n", "2"], ["-p", "no:xdist"]):
        lab.accel("--cov=code_under_test", "--cov-report=xml", *arguments).expect(0)
        total = ET.parse(lab.project / "coverage.xml").getroot()
        assert (total.get("lines-covered"), total.get("lines-valid")) == ("7", "8")


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_a_timeout_fails_only_its_test(lab, method):
    lab.use_installed_plugins()
    lab.module("@pytest.mark.timeout(0.5)\ndef test_a(): time.sleep(600)\ndef test_b(): pass")
    result = lab.accel("-n", "1", f"--timeout-method={method}").expect(1, "Timeout")
    assert result.verdicts == {"test_a": "failed", "test_b": "passed"}


@pytest.mark.parametrize("xdist", [[], ["-p", "no:xdist"]], ids=["with xdist", "alone"])
def test_reruns_are_counted_and_only_the_last_is_the_verdict(lab, xdist):
    lab.use_installed_plugins()
    lab.module("""
        runs = []
        def test_third_time(): runs.append(1); assert len(runs) == 3
        def test_never(): assert False
    """)
    lab.accel("--reruns", "2", "-x", "-n", "1", *xdist).expect(1, "1 failed, 1 passed, 4 rerun")


def test_a_plugin_that_was_not_asked_for_loads_nothing(lab):
    lab.module("""
        def test_a():
            loaded = {name for name in sys.modules if name.startswith("accelrun.")}
            assert loaded == {"accelrun.plugin", "accelrun.options", "accelrun.fixture"}
    """)
    assert "accelrun:" not in lab.pytest(env={"ACCELRUN_RIG": "nonsense"}).expect(0).out
    assert not lab.locks.exists()


def test_a_failure_is_still_reported_when_a_plugin_stops_the_run_for_it(lab):
    lab.env["ACCELRUN_RIG"] = "nvidia:2"
    lab.module("def test_a(request): request.session.shouldstop = 'enough'; assert False")
    assert lab.accel(ONE).expect(2, "enough").verdicts == {"test_a": "failed"}


def test_a_fixture_that_fakes_the_file_system_does_not_cut_the_worker_off(lab):
    """As pyfakefs does, it also replaces what other modules have imported from `os`."""
    lab.module("""
        def test_a(monkeypatch):
            real = [os.read, os.write]
            for name, module in list(sys.modules.items()):
                for key, value in list(vars(module).items()):
                    if name.startswith(("accelrun", "os")) and any(value is f for f in real):
                        monkeypatch.setattr(module, key, None)
    """)
    lab.accel().expect(0, "1 passed")
