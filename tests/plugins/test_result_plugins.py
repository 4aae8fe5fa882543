"""Plugins that write results hold one for each test, from the attempt that counts."""

import html
import json
import re
import xml.etree.ElementTree as ET

import pytest
from lab import ONE
from plugin_lab import NEEDS_TWO, VARIANTS, same_as_plain

pytestmark = pytest.mark.plugins

MIXED = f"""
    def test_pass(): print("said")
    def test_wide(): {NEEDS_TWO}
    @pytest.mark.accel(devices=1)
    def test_fail(): assert False
    @pytest.mark.skip
    def test_skip(): pass
    def test_left_out(): pass
"""
QUICKLY = ["--benchmark-max-time=0.01", "--benchmark-min-rounds=2"]


def read_json(lab, name):
    return json.loads((lab.project / name).read_text())


def test_cov(lab, load):
    load("pytest_cov")
    lab.write("product.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(3)))
    lab.module(f"""
        import product
        def test_0(): product.f0()
        def test_wide(): {NEEDS_TWO}; product.f1()
    """)
    for flags in ([], ["--accel", ONE]):
        lab.pytest(*flags, "--cov=product", "--cov-report=xml", "--cov-fail-under=90").expect(
            1, "2 passed"
        )
        total = ET.parse(lab.project / "coverage.xml").getroot()
        assert (total.get("lines-covered"), total.get("lines-valid")) == ("5", "6")
        (lab.project / "coverage.xml").unlink()


def test_html(lab, load):
    load("metadata", "html")
    lab.module(MIXED)

    def rows(name):
        blob = re.search(r'data-jsonblob="(.*?)"', (lab.project / name).read_text())[1]
        tests = json.loads(html.unescape(blob))["tests"]
        return {test: [row["result"] for row in rows] for test, rows in tests.items()}

    lab.pytest("--html=plain.html").expect(1)
    lab.accel(ONE, "--html=ours.html", "-n", "1").expect(1)
    assert rows("ours.html") == rows("plain.html")
    assert rows("ours.html")["test_it.py::test_wide"] == ["Passed"]


def test_json_report(lab, load):
    load("pytest_jsonreport")
    lab.module(MIXED)

    def report(run, *flags):
        run("--json-report", "-k", "not left_out", *flags).expect(1)
        data = read_json(lab, ".report.json")
        tests = {
            t["nodeid"]: (t["outcome"], t.get("call", {}).get("stdout")) for t in data["tests"]
        }
        return data["exitcode"], data["summary"], data["collectors"], tests

    assert report(lab.accel, ONE, "-n", "1") == report(lab.pytest)


def allure_results(lab):
    paths = (lab.project / "allure").glob("*-result.json")
    return sorted((json.loads(path.read_text()) for path in paths), key=lambda it: it["name"])


def test_allure_has_plain_pytests_results(lab, load):
    load("allure_pytest")
    lab.module(MIXED)

    def results(run, *flags):
        run("--alluredir=allure", "--clean-alluredir", *flags).expect(1)
        found = allure_results(lab)
        attached = [one["source"] for result in found for one in result.get("attachments", ())]
        texts = [(lab.project / "allure" / name).read_text() for name in attached]
        return [(it["name"], it["status"], it["historyId"]) for it in found], texts

    plain = results(lab.pytest)
    assert results(lab.accel, ONE, "-n", "1") == plain
    assert (len(plain[0]), plain[1]) == (5, ["said\n"])


def test_allure_has_the_verdicts_that_no_worker_gave(lab, load):
    load("allure_pytest")
    lab.write("accelrun.toml", VARIANTS)
    lab.module("@pytest.mark.accel(devices=1)\ndef test_crash(): os._exit(9)", "test_crash.py")
    lab.module("""
        @pytest.mark.accel(devices=8)
        def test_large(): pass
        @pytest.mark.accel(variants=["x", "y"])
        def test_paths(): pass
    """)
    lab.accel("--alluredir=allure", "-n", "1").expect(1)
    results = allure_results(lab)
    assert [(it["fullName"], it["status"]) for it in results] == [
        ("test_crash#test_crash", "broken"),
        ("test_it#test_large", "skipped"),
        *[("test_it#test_paths", "passed")] * 2,
    ]
    assert len({it["historyId"] for it in results}) == 4


def test_benchmarks_run_alone_and_are_saved_once(lab, load):
    load("benchmark")
    lab.module(f"""
        @pytest.mark.parametrize("size", [1, int])
        def test_sum(benchmark, size):
            benchmark.extra_info["note"] = "kept"
            with fakegpu.using(): benchmark(sum, [1]); time.sleep(0.2)
        def test_wide(benchmark): benchmark(fakegpu.count); {NEEDS_TWO}
        @pytest.mark.accel(devices=2)
        def test_declared(benchmark): benchmark(fakegpu.count); {NEEDS_TWO}
        @pytest.mark.parametrize("n", range(4))
        def test_other(n): fakegpu.work(0.2, gib=1)
    """)

    def saved(run, *flags):
        result = run("--benchmark-json=out.json", *QUICKLY, *flags).expect(0, "benchmark: 4 tests")
        assert "warning:" not in result.text
        benchmarks = sorted(read_json(lab, "out.json")["benchmarks"], key=lambda it: it["name"])
        assert all(len(it["stats"]["data"]) == it["stats"]["rounds"] > 1 for it in benchmarks)
        return [{**it, "stats": sorted(it["stats"])} for it in benchmarks]

    ours = saved(lab.accel, ONE, "-n", "2", "--benchmark-autosave")
    assert (lab.widths("test_sum[1]"), lab.widths("test_declared")) == ([1], [2])
    uses = lab.journal()
    for a in (use for use in uses if use["gib"] is None):
        assert [b for b in uses if a["since"] < b["time"] and b["since"] < a["time"]] == [a]
    assert len(list(lab.project.glob(".benchmarks/*/*.json"))) == 1
    assert ours == saved(lab.pytest)


def test_benchmarks_are_compared_and_profiled(lab, load):
    load("benchmark")
    lab.module("def test_a(benchmark): benchmark(lambda: time.sleep(float(os.environ['TAKES'])))")
    lab.pytest("--benchmark-autosave", *QUICKLY, env={"TAKES": "0"}).expect(0)
    flags = ["--benchmark-only", "--benchmark-cprofile=tottime", "--benchmark-compare", *QUICKLY]
    lab.env["TAKES"] = "0.05"
    lab.accel(*flags).expect(0, "test_a (NOW)", "time.sleep")
    slower = lab.accel(*flags, "--benchmark-compare-fail=min:50%")
    slower.expect(1, "Performance has regressed")


def test_a_benchmark_that_could_not_be_foreseen_is_named(lab, load):
    load("benchmark")
    lab.module("def test_a(request): request.getfixturevalue('benchmark')(int)")
    lab.accel(*QUICKLY, "-n", "1").expect(0, "1 tests", "warning: test_it.py::test_a asked for")


SNAPSHOTS = """
    def test_count(snapshot): assert fakegpu.count() == snapshot
    def test_text(snapshot): assert "text" == snapshot
    def test_other(snapshot): assert "other" == snapshot
"""


def snapshots(lab):
    return (lab.project / "__snapshots__/test_it.ambr").read_text()


def test_syrupy_finds_an_unused_snapshot_and_deletes_only_that(lab, load):
    load("syrupy")
    lab.module(SNAPSHOTS + "    def test_gone(snapshot): assert 0 == snapshot")
    lab.accel(ONE, "--snapshot-update").expect(0, "4 snapshots generated")
    assert "test_count\n  2\n" in snapshots(lab)
    lab.module(SNAPSHOTS)
    result = same_as_plain(lab, accel=[ONE, "-n", "2"])
    result.expect(1, "\n3 snapshots passed. 1 snapshot unused.")
    lab.accel("--snapshot-update").expect(0, "1 unused snapshot deleted")
    assert snapshots(lab).count("# name:") == 3


@pytest.mark.parametrize("part", ["test_it.py::test_text", "--accel-shard=1/2"])
def test_syrupy_keeps_the_snapshots_of_tests_that_were_not_selected(lab, load, part):
    load("syrupy")
    lab.module(SNAPSHOTS.replace("def ", "@pytest.mark.accel(devices=1)\n    def "))
    lab.pytest("--snapshot-update", env={"FAKEGPU_CARDS": "1"}).expect(0)
    lab.accel("--snapshot-update", part, "-n", "1").expect(0, "passed")
    assert snapshots(lab).count("# name:") == 3


def test_syrupy_keeps_the_snapshots_of_tests_that_no_worker_finished(lab, load):
    load("syrupy")
    lab.module("""
        pytestmark = pytest.mark.accel(devices=1)
        def test_before(snapshot): assert os.environ["TEXT"] == snapshot
        def test_crash(snapshot):
            if os.environ["TEXT"] == "new": os._exit(9)
            assert 1 == snapshot
        @pytest.mark.accel(devices=8 if os.environ["TEXT"] == "new" else 1)
        def test_large(snapshot): assert 2 == snapshot
    """)
    lab.pytest("--snapshot-update", env={"TEXT": "old"}).expect(0)
    before = snapshots(lab)
    lab.accel("--snapshot-update", "-n", "1", env={"TEXT": "new"}).expect(1, "1 snapshot updated")
    assert snapshots(lab) == before.replace("old", "new")


def test_syrupy_warns_when_the_list_of_tests_is_lost(lab, load):
    load("syrupy")
    lab.env["ACCELRUN_RIG"] = "nvidia:1:16G"
    lab.module("def test_crash(): os._exit(9)\ndef test_a(snapshot): assert 1 != snapshot")
    lab.accel("-n", "1").expect(1, "warning: syrupy did not look for unused snapshots")
