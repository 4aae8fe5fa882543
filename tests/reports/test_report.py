"""--accel-report, the JUnit properties and the step summary."""

import json
import os
import signal

import pytest
from lab import ONE, wait_for
from reports import EVERY_ENDING, HOSTILE, MARKUP, REPORT, by_name, load, outcomes, properties

STALLS = """
    def test_first(): pass
    def test_stalls():
        fakegpu.note("began")
        time.sleep(600)
    def test_last(): pass
"""


def test_the_report_holds_what_pytest_showed(lab):
    lab.module(EVERY_ENDING)
    lab.module("pytest.skip('no library', allow_module_level=True)", "test_module.py")
    result = lab.accel(ONE, "--accel-recheck=skips", REPORT).expect(1)
    report = load(lab)
    assert (report["schema"], report["complete"], report["pool"]["simulated"]) == (1, True, True)
    assert outcomes(report) == {
        "test_passes": "passed",
        "test_fails": "failed",
        "test_setup": "error",
        "test_teardown": "error",
        "test_skips": "skipped",
        "test_xfails": "xfailed",
        "test_xpasses": "xpassed",
        "test_huge": "skipped",
        "test_wide": "passed",
        "test_module.py": "skipped",
    }
    tests, pool = by_name(report), [device["id"] for device in report["pool"]["devices"]]
    passes, wide, huge = tests["test_passes"], tests["test_wide"], tests["test_huge"]
    assert passes["devices"] == [pool[lab.journal(test="test_passes")[0]["cards"][0]]]
    assert passes["seconds"] >= 0.05 and passes["start"] > 0 and passes["attempts"] == 1
    assert (wide["attempts"], sorted(wide["devices"])) == (2, pool)
    assert [(a["outcome"], len(a["devices"])) for a in wide["other_attempts"]] == [("skipped", 1)]
    assert (huge["unmet"], huge["attempts"], huge["start"]) == (True, 0, None)
    assert "64" in huge["reason"] and tests["test_skips"]["reason"] == "not today"
    assert "arithmetic" in tests["test_fails"]["reason"]
    assert "said before failing" in tests["test_fails"]["text"]
    assert all(worker["ready"] > worker["start"] for worker in report["runs"][0]["workers"])
    case = next(case for case in result.cases if case.get("name") == "test_passes")
    assert properties(case) == {"accelrun.devices": passes["devices"][0]}

    rig = lab.write("rig.json", json.dumps(report["pool"]))
    assert lab.accelrun("devices", "--json", env={"ACCELRUN_RIG": str(rig)}).code == 0


def test_an_unproven_variant_fails_and_a_probe_does_not(lab):
    lab.write(
        "accelrun.toml",
        """
        variants.good.proof = "via SHM"
        variants.bad.proof = "via NET"
        variants.maybe = { proof = "via NET", probe = true }
        """,
    )
    lab.module("def test_it(): print('via SHM')")
    result = lab.accel(REPORT, "--accel-variant=good,bad,maybe").expect(1)
    report = load(lab)
    found = {test["variant"]: test["outcome"] for test in report["tests"]}
    assert found == {"good": "passed", "bad": "failed", "maybe": "xfailed"}
    assert "is not proven" in by_name(report)["test_it[bad]"]["reason"]
    evidence = {v["name"]: v["evidence"] for v in report["runs"][0]["variants"]}
    assert evidence["good"] == "proven: via SHM"
    assert {properties(case)["accelrun.variant"] for case in result.cases} == set(found)


def test_crashes_subtests_reruns_and_twins_get_one_verdict_each(lab):
    lab.module("""
        pytestmark = pytest.mark.accel(devices=1)
        def test_crashes(): os.abort()
        def test_subtest_fails(subtests):
            with subtests.test(): assert False
        def test_subtest_skips(subtests):
            with subtests.test(): pytest.skip()
        tries = []
        @pytest.mark.flaky(reruns=1)
        def test_rerun():
            tries.append(1)
            assert len(tries) == 2
        def test_twin(): pass
    """)
    lab.write("conftest.py", "def pytest_collection_modifyitems(items): items.append(items[-1])")
    lab.accel(REPORT, "-p", "pytest_rerunfailures").expect(1)
    found = [(test["id"].split("::")[1], test["outcome"]) for test in load(lab)["tests"]]
    assert found == [
        ("test_crashes", "failed"),
        ("test_subtest_fails", "failed"),
        ("test_subtest_skips", "passed"),
        ("test_rerun", "passed"),
        ("test_twin", "passed"),
        ("test_twin", "passed"),
    ]
    assert "SIGABRT" in by_name(load(lab))["test_crashes"]["reason"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 2), (signal.SIGKILL, None)])
def test_a_run_that_is_ended_leaves_an_incomplete_report(lab, number, code):
    lab.module(STALLS)
    job = lab.start_pytest("--accel", "-n1", "-v", REPORT)
    wait_for(lambda: lab.journal("began") and "PASSED" in job.out)
    assert load(lab)["complete"] is False
    os.kill(job.pid, number)
    job.wait()
    report = wait_for(lambda: load(lab)["tests"] and load(lab))
    assert (report["complete"], report["runs"][0]["exit_code"]) == (False, code)
    found = outcomes(report)
    assert found["test_stalls"] == found["test_last"] == "unfinished"
    assert found["test_first"] == "passed" or code is None
    lab.accelrun("merge", "run.json").expect(1, "is incomplete")


def test_a_stop_at_the_first_failure_or_a_collection_error_is_incomplete(lab):
    lab.module("def test_bad(): assert False\ndef test_a(): pass\ndef test_b(): pass")
    lab.env["ACCELRUN_RIG"] = "nvidia:1"
    lab.accel(REPORT, "-x", "-n1").expect(1)
    assert load(lab)["complete"] is False
    assert outcomes(load(lab))["test_b"] == "unfinished"

    lab.module("import no_such_thing", "test_broken.py")
    lab.accel(REPORT).expect(2)
    broken = by_name(load(lab))["test_broken.py"]
    assert (load(lab)["complete"], broken["outcome"]) == (False, "error")
    assert "no_such_thing" in broken["reason"]

    lab.accel(REPORT, "--accel-require=nvidia:8").expect(1)
    assert not (lab.project / "run.json").exists(), "an earlier run's report was left"


def test_a_wait_for_another_job_is_recorded(lab):
    lab.module("def test_it(): pass")
    holder, _ = lab.holding("--devices", "all")
    job = lab.start_pytest("--accel", REPORT)
    wait_for(lambda: "waiting for devices" in job.out)
    os.kill(holder.pid, signal.SIGTERM)
    job.wait().expect(0)
    report = load(lab)
    wait = report["runs"][0]["waits"][0]
    assert wait["start"] < wait["start"] + wait["seconds"] < report["tests"][0]["start"]


def test_the_step_summary_is_added_to_and_keeps_text_as_text(lab):
    lab.module(HOSTILE)
    summary = lab.write("summary.md", "an earlier step\n")
    lab.accel(env={"GITHUB_STEP_SUMMARY": str(summary)}).expect(1)
    lines = summary.read_text().splitlines()
    assert lines[0] == "an earlier step" and "### accelrun: 1 failed" in lines
    assert any("2 simulated nvidia devices" in line for line in lines)
    (line,) = [line for line in lines if MARKUP in line]
    assert line.startswith("- ``` ") and line.endswith(" ```") and line.count("```") == 2
    assert "\x1b" not in line and "# heading" not in lines


@pytest.mark.parametrize("flag", ["--accel-report=r", "--accel-html=h", "--accel-shard=1/2"])
def test_these_flags_need_accel(lab, flag):
    lab.pytest(flag).expect(4, f"{flag.partition('=')[0]} needs --accel")


def test_a_report_that_cannot_be_written_fails_the_run(lab):
    lab.module("""
        def test_it():
            fakegpu.note("ran")
            os.remove("run.json")
            os.mkdir("run.json")
    """)
    lab.accel("--accel-report=test_it.py/run.json").expect(4, "cannot write", "test_it.py/run.json")
    assert not lab.journal("ran")
    lab.accel(REPORT).expect(1, "1 passed", "cannot write")
