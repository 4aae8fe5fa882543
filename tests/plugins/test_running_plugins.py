"""Plugins that choose, order or run tests give plain pytest's verdicts under `--accel`."""

import json

import pytest
from fork_lab import conftest, imports
from lab import ONE
from plugin_lab import NEEDS_TWO, VARIANTS, counts, same_as_plain

pytestmark = pytest.mark.plugins

CRASHES_ONCE = """
    def test_a():
        if not os.path.exists("crashed"):
            open("crashed", "w").close()
            os._exit(9)
"""


def test_every_plugin_at_once_even_when_a_worker_crashes(lab, load):
    lab.use_installed_plugins()
    lab.module("def test_a(): pass\ndef test_crash(): os._exit(9)")
    result = lab.accel("-n", "1").expect(1, "randomly-", "syrupy-")
    assert result.verdicts == {"test_a": "passed", "test_crash": "failed"}
    assert "warning:" not in result.text
    assert ("xdist-" in result.out) == ("xdist" in lab.env["PYTHONPATH"])


def test_only_the_code_for_active_plugins_is_imported(lab, load):
    load("pytest-split")
    lab.module("""
        def test_a():
            assert "accelrun.plugins.split" in sys.modules
            assert not {"accelrun.plugins.syrupy", "syrupy"} & set(sys.modules)
    """)
    lab.accel("-n", "1").expect(0, "1 passed")


def test_a_release_that_accelrun_does_not_know_is_named(lab, load):
    load("syrupy")
    lab.write("syrupy.py", "")
    lab.module("def test_a(): pass")
    lab.accel("-n", "1").expect(0, "warning: accelrun does not know this release of syrupy")


def test_xdists_hooks_hear_of_each_worker_and_the_suite(lab, load):
    load()
    lab.write(
        "conftest.py",
        """
        import fakegpu, pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_testnodeready(node): fakegpu.note("hook", name=node.gateway.id, said="ready")
        @pytest.hookimpl(optionalhook=True)
        def pytest_xdist_node_collection_finished(node, ids):
            fakegpu.note("hook", name=node.gateway.id, said=ids)
        @pytest.hookimpl(optionalhook=True)
        def pytest_testnodedown(node): fakegpu.note("hook", name=node.gateway.id, said="down")
    """,
    )
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass")
    lab.accel("-n", "1", "-k", "not _c").expect(0)
    said = [entry["said"] for entry in lab.journal("hook")]
    assert said == ["ready", ["test_it.py::test_a", "test_it.py::test_b"], "down"]


def test_timeout(lab, load):
    load("timeout")
    lab.module("""
        @pytest.mark.accel(devices=1)
        @pytest.mark.timeout(0.3)
        def test_a(): time.sleep(600)
        def test_b(): pass
    """)
    same_as_plain(lab, accel=["-n", "1"]).expect(1, "Timeout", "1 failed, 1 passed")


def test_reruns_are_shown_and_counted(lab, load):
    load("rerunfailures")
    lab.module("""
        runs = []
        def test_second_time(): runs.append(1); assert len(runs) == 2
    """)
    flags = ["--reruns", "1", "--fail-on-flaky", "-rR"]
    plain, ours = lab.pytest(*flags), lab.accel(*flags, "-n", "1")
    for result in (plain, ours):
        result.expect(7, "1 passed, 1 rerun", "RERUN test_it.py::test_second_time")
    assert len(ours.cases) == len(plain.cases)


def test_a_crash_is_rerun(lab, load):
    load("rerunfailures")
    lab.module(CRASHES_ONCE)
    result = lab.accel("--reruns", "2", "-n", "1", "-rR", "--accel-report=report.json")
    result.expect(0, "1 passed, 1 rerun", "RERUN test_it.py::test_a")
    assert result.verdicts == {"test_a": "passed"}
    (test,) = json.loads((lab.project / "report.json").read_text())["tests"]
    assert (test["outcome"], test["attempts"]) == ("passed", 2)


def test_a_test_that_always_crashes_uses_up_its_reruns(lab, load):
    load("rerunfailures")
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("@pytest.mark.flaky(reruns=1)\ndef test_a(): os._exit(9)")
    result = lab.accel("-n", "1", "--max-suite-reruns=5")
    result.expect(1, "1 failed, 1 rerun", "warning: --max-suite-reruns is not exact")


def test_randomly_gives_plain_pytests_order_and_numbers(lab, load):
    load("randomly")
    lab.module("""
        import random
        @pytest.mark.parametrize("n", range(8))
        def test_a(n): fakegpu.note("drew", number=random.random())
    """)
    seed = lab.accel("-n", "1").expect(0).out.partition("--randomly-seed=")[2].split()[0]
    lab.pytest(f"--randomly-seed={seed}").expect(0)
    drawn = [(entry["test"], entry["number"]) for entry in lab.journal("drew")]
    assert drawn[:8] == drawn[8:] != sorted(drawn[:8])


def test_order_holds_in_one_worker(lab, load):
    load("pytest_order")
    lab.module("""
        @pytest.mark.order(-1)
        def test_4(): fakegpu.work()
        def test_3(): fakegpu.work()
        @pytest.mark.order(1)
        def test_1(): fakegpu.work(0.3)
    """)
    lab.module("@pytest.mark.order(2)\ndef test_2(): fakegpu.work()", "test_other.py")
    lab.module(
        """
        @pytest.mark.order(after="TestEarly::test_a")
        @pytest.mark.accel(devices=2)
        def test_b(): fakegpu.work()
        class TestEarly:
            def test_a(self): fakegpu.work()
        @pytest.mark.order(after="test_relative.py::test_b")
        def test_c(): fakegpu.work()
        """,
        "test_relative.py",
    )
    lab.accel("-n", "2").expect(0, "7 passed", "warning: pytest-order's numbers do not place")
    for names in ("1234", "abc"):
        uses = [use for use in lab.journal() if use["test"][-1] in names]
        assert "".join(use["test"][-1] for use in uses) == names
        assert len({use["pid"] for use in uses}) == 1


def test_order_by_module_leaves_files_apart(lab, load):
    load("pytest_order")
    for name in ("test_one.py", "test_two.py"):
        lab.module("def test_b(): pass\n@pytest.mark.order(0)\ndef test_a(): pass", name)
    flags = ["--order-scope=module", "--accel-shard=1/2"]
    ran = lab.accel(*flags, "-n", "1").expect(0, "2 passed")
    assert list(ran.verdicts) == ["test_a", "test_b"] and "warning:" not in ran.text
    (module,) = {case.get("classname") for case in ran.cases}
    listed = lab.accel(*flags, "--collect-only", "-q")
    listed.expect(0, f"{module}.py::test_a\n{module}.py::test_b", "2/4 tests")


def test_dependencies_are_met_or_missed_as_in_plain_pytest(lab, load):
    load("dependency")
    lab.module(f"""
        mark = pytest.mark.dependency
        @mark()
        def test_wide(): {NEEDS_TWO}
        @mark(name="broken")
        @pytest.mark.accel(devices=1)
        def test_broken(): assert False
        @mark(depends=["test_wide"])
        @pytest.mark.accel(devices=1)
        def test_fails(): assert False
        @mark(depends=["test_wide"])
        @pytest.mark.accel(devices=1)
        def test_passes(): pass
        @mark(depends=["broken"])
        def test_skipped(): pass
        class TestClass:
            @mark()
            def test_first(self): pass
            @mark(depends=["test_first"], scope="class")
            @pytest.mark.accel(devices=2)
            def test_second(self): pass
    """)
    lab.module(
        """
        from pytest_dependency import depends
        @pytest.mark.dependency(depends=["test_it.py::TestClass::test_first"], scope="session")
        def test_far(): pass
        @pytest.mark.accel(devices=1)
        def test_asks(request): depends(request, ["test_far"])
        """,
        "test_later.py",
    )
    result = same_as_plain(lab, accel=[ONE, "-n", "2"]).expect(1, "2 failed, 6 passed, 1 skipped")
    assert "warning:" not in result.text


def test_dependencies_join_dist_groups_and_hold_for_each_variant(lab, load):
    load("dependency")
    lab.write("accelrun.toml", VARIANTS)
    lab.module("""
        @pytest.mark.xdist_group("g")
        def test_a(): fakegpu.work()
        @pytest.mark.xdist_group("g")
        @pytest.mark.dependency()
        def test_b(): fakegpu.work()
        @pytest.mark.dependency(depends=["test_b"])
        @pytest.mark.accel(devices=2)
        def test_c(): fakegpu.work()
    """)
    lab.accel("--dist=loadgroup", "--accel-variant=x,y").expect(0, "6 passed")
    assert [len(use["cards"]) for use in lab.journal()] == [2] * 6


def test_a_dependency_that_ran_elsewhere_is_named(lab, load):
    load("dependency")
    lab.write(
        "conftest.py",
        """
        import pytest, pytest_dependency
        @pytest.fixture
        def after_a(request): pytest_dependency.depends(request, ["test_a"])
    """,
    )
    lab.module("""
        @pytest.mark.dependency()
        @pytest.mark.accel(devices=1)
        def test_a(): pass
        @pytest.mark.accel(devices=2)
        def test_b(after_a): pass
    """)
    lab.accel().expect(0, "warning: test_it.py::test_b depends on test_it.py::test_a, which")


def test_asyncio(lab, load):
    load("asyncio")
    lab.module(f"""
        import asyncio, pytest_asyncio
        pytestmark = pytest.mark.asyncio(loop_scope="module")

        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def loop(): yield asyncio.get_running_loop()

        async def test_same_loop(loop): assert loop is asyncio.get_running_loop()
        async def test_wide(loop): await asyncio.sleep(0); {NEEDS_TWO}
        async def test_fails(loop): assert not loop
    """)
    same_as_plain(lab, accel=[ONE, "-n", "1"]).expect(1, "1 failed, 2 passed")


def test_hypothesis(lab, load):
    load("hypothesispytest")
    lab.module("""
        from hypothesis import given, settings, strategies
        few = settings(max_examples=5, deadline=None, derandomize=True)

        @pytest.mark.accel(devices=1)
        @few
        @given(strategies.booleans())
        def test_fails(flag): assert not flag

        class Case(unittest.TestCase):
            @few
            @given(strategies.booleans())
            def test_wide(self, flag):
                if fakegpu.count() < 2: pytest.skip("needs two")
    """)
    result = same_as_plain(lab, "--hypothesis-show-statistics", accel=[ONE, "-n", "1"])
    result.expect(1, "1 failed, 1 passed", "flag=True", "test_it.py::Case::test_wide:")


def test_hypothesis_lets_a_method_run_twice_in_one_worker(lab, load):
    """Listing the test twice stands for a second attempt, whose worker cannot be chosen."""
    load("hypothesispytest")
    lab.write("conftest.py", "def pytest_collection_modifyitems(items): items *= 2")
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("""
        from hypothesis import given, strategies
        class Case(unittest.TestCase):
            @given(strategies.booleans())
            def test_a(self, flag): fakegpu.work()
    """)
    lab.accel("-n", "1").expect(0, "2 passed")
    assert len({use["pid"] for use in lab.journal()}) == 1


def test_split_picks_the_same_tests_and_only_the_controller_stores_durations(lab, load):
    load("pytest-split")
    lab.module("""
        @pytest.mark.parametrize("n", range(5))
        def test_a(n): assert not os.path.exists("new")
        def test_wide(): assert fakegpu.count() == 2 and not os.path.exists("new")
    """)
    same_as_plain(lab, "--splits=2", "--group=1", accel=["-n", "1"]).expect(0, "3 deselected")
    lab.accel(ONE, "--store-durations", "--durations-path=new", "-n", "1").expect(0, "6 passed")
    assert len(json.loads((lab.project / "new").read_text())) == 6


def test_testmon_runs_what_a_change_affects(lab, load):
    load("pytest-testmon")
    code = "def one():\n    return 1\n\ndef two():\n    return 2\n"
    lab.write("product.py", code)
    lab.module(f"""
        import product
        def test_one(): assert product.one()
        def test_wide(): {NEEDS_TWO}; assert product.two()
        @pytest.mark.accel(devices=1)
        def test_bad(): assert os.environ.get("FIXED")
    """)
    assert counts(lab.accel(ONE, "--testmon", "-n", "2").expect(1)) == ["1 failed", "2 passed"]
    lab.write("product.py", code.replace("2", "22"))
    lab.env["FIXED"] = "1"
    second = lab.accel(ONE, "--testmon", "-n", "1").expect(0, "1 deselected")
    assert second.verdicts == {"test_wide": "passed", "test_bad": "passed"}
    assert lab.accel("--testmon").expect(0).verdicts == {}
    lab.write("product.py", code.replace("2", "22").replace("1", "111"))
    assert lab.pytest("--testmon").expect(0).verdicts == {"test_one": "passed"}


def test_only_the_mpi_plugins_keep_workers_from_sharing_a_test_modules_imports(lab, load):
    lab.use_installed_plugins()
    conftest(lab)
    lab.write("conftest.py", "")
    lab.module("import heavy, hypothesis\ndef test_a(): pass")
    flags = ("--cov=heavy", "--timeout=60", "--reruns=1", "--alluredir=allure", "--json-report")
    flags += ("-pno:mpi-pytest", "-pno:pytest_isolate_mpi")
    lab.accel(ONE, "--accel-start=fork", *flags).expect(0, "1 passed", "(1 forked)")
    assert imports(lab) == 1
    # mpi-pytest starts MPI as it loads.
    lab.accel("--accel-start=fork").expect(4, "pytest_mpi/", "imported mpi4py", "-p no:NAME")
