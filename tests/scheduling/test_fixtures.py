"""A shared fixture is timed by itself, and set up no more often than it pays."""

import json
import re

import pytest
from lab import ONE, wait_for

SERVERS = """
    @pytest.fixture(scope="module", params=["a", "b", "c", "d"])
    def server(request):
        fakegpu.note("setup", name=request.param)
        time.sleep(2)
    @pytest.fixture(scope="module")
    def client(server): pass
    @pytest.mark.parametrize("n", range(5))
    def test_ask(client, n): pass
"""
ENGINE = """
    @pytest.fixture(scope="module")
    def engine():
        fakegpu.note("setup", name="engine")
        time.sleep(0.2)
        if {lacks_memory}: raise RuntimeError("CUDA error: out of memory")
    @pytest.mark.parametrize("n", range(12))
    def test_chat(engine, n): pass
"""


def setups(lab):
    return sorted(note["name"] for note in lab.journal("setup"))


def load(lab, name):
    return json.loads((lab.project / name).read_text())


def test_each_server_starts_once_in_the_first_run_and_with_a_history(lab):
    lab.module(SERVERS)
    for runs in (1, 2):
        out = lab.accel("-n", "4").expect(0, "20 passed", "shared fixtures took").out
        assert setups(lab) == sorted("abcd" * runs) and "repeats" not in out


def test_shards_keep_a_servers_tests_together_and_a_merge_remembers_what_it_costs(lab):
    lab.module(SERVERS.replace("sleep(2)", "sleep(0.2)"))
    for index in (1, 2):
        flags = f"--accel-shard={index}/2", f"--accel-report={index}.json"
        listed = lab.accel(*flags[:1], "--collect-only", "-q").out
        lab.accel("-n", "1", *flags).expect(0, "10 passed")
        ran = {test["id"] for test in load(lab, f"{index}.json")["tests"]}
        assert ran == set(re.findall(r"test_it.py::\S+", listed))
    assert setups(lab) == list("abcd")
    lab.accelrun("merge", "1.json", "2.json", "--history", "history.json").expect(0)
    history = load(lab, "history.json")
    (tests,), (fixtures,) = history["pools"].values(), history["fixtures"].values()
    assert {f"test_it.py::{it}[{n}]" for it in ("server", "client") for n in "abcd"} == {*fixtures}
    assert fixtures["test_it.py::server[a]"]["seconds"] >= 0.2
    reported = [test for n in (1, 2) for test in load(lab, f"{n}.json")["tests"]]
    assert all(
        tests[it["id"]]["seconds"] == pytest.approx(it["seconds"] - it.get("fixture_seconds", 0))
        for it in reported
    )


def test_every_kind_of_shared_setup_counts_apart_from_the_test_that_met_it(lab):
    lab.module("""
        def setup_module(): time.sleep(0.1)
        @pytest.fixture(scope="session")
        def inner(): time.sleep(0.1)
        @pytest.fixture(scope="session")
        def outer(request):
            request.getfixturevalue("inner")
            yield
            time.sleep(0.1)
        @pytest.fixture
        def own(): time.sleep(0.1)
        @pytest.fixture(scope="module")
        def narrowed(request): pass
        @pytest.mark.parametrize("narrowed", [1], indirect=True, scope="function")
        def test_a(outer, own, narrowed, tmp_path_factory): pass
        class TestB(unittest.TestCase):
            @classmethod
            def setUpClass(cls): time.sleep(0.1)
            def test_b(self): pass
    """)
    lab.accel("-n", "1", "--accel-report=run.json").expect(0, "2 passed")
    report = load(lab, "run.json")
    seconds = {it["id"]: it["seconds"] for it in report["runs"][0]["fixtures"]}
    names = {f"test_it.py::{it}" for it in ("inner", "outer", "setup_module", "TestB::setUpClass")}
    assert names <= set(seconds) and not any(
        re.search("own|narrowed|tmp_path", it) for it in seconds
    )
    assert all(seconds[name] >= 0.1 for name in names)
    a, b = report["tests"]
    assert a["seconds"] - a["fixture_seconds"] >= 0.1
    assert a["fixture_seconds"] + b["fixture_seconds"] == pytest.approx(
        sum(seconds.values()), abs=0.002
    )


def test_the_summary_names_the_fixture_whose_repeats_cost_most(lab):
    lab.module(ENGINE.format(lacks_memory=False))
    result = lab.accel("--accel-isolate=test", "-k", "test_chat[2] or test_chat[3]")
    result.expect(0, "2 passed", "test_it.py::engine was set up 2 times, and the repeats took")
    assert "split" not in result.out


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_fixtures_lack_of_memory_is_learnt_once_for_all_its_tests(lab, workers):
    lab.module(ENGINE.format(lacks_memory='"XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ'))
    lab.accel(ONE, "-n", workers).expect(0, "12 passed")
    first = len(setups(lab))
    assert first <= 3 * int(workers)
    again = lab.accel(ONE, "-n", workers, "--accel-report=run.json").expect(0, "12 passed")
    assert {it["attempts"] for it in load(lab, "run.json")["tests"]} == {1}, again.out


def test_a_fixture_that_fits_on_no_device_is_not_tried_for_each_of_its_tests(lab):
    lab.module(ENGINE.format(lacks_memory=True))
    lab.accel("-n", "1").expect(1, "12 errors")
    # In a share, on whole devices, for the first test's retry, and for the one recheck.
    assert len(setups(lab)) == 4


def test_a_worker_keeps_its_fixture_for_a_while_when_another_job_waits(lab):
    lab.module("""
        @pytest.fixture(scope="module")
        def model():
            fakegpu.note("setup", name="model")
            time.sleep(3)
        @pytest.mark.accel(devices="all")
        @pytest.mark.parametrize("n", range(4))
        def test_it(model, n): pass
    """)
    run = lab.start_pytest("--accel")
    wait_for(lambda: setups(lab))
    lab.accelrun("exec", "--", "true").expect(0)
    run.wait().expect(0, "4 passed")
    assert setups(lab) == ["model"]
