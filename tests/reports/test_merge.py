"""accelrun merge over lanes, and the reading of reports."""

import json
import xml.etree.ElementTree as ET

import pytest
from lab import Lab, Result
from reports import EVERY_ENDING, HOSTILE, MARKUP, by_name, load, outcomes, properties


def lane(lab, name, rig, *flags, code=0, **env):
    lab.accel(f"--accel-report={name}.json", *flags, env={"ACCELRUN_RIG": rig, **env}).expect(code)


def test_a_test_that_no_lane_ran_fails_the_merge(lab):
    lab.module("""
        def test_anywhere(): pass
        @pytest.mark.accel(devices=2)
        def test_pair(): pass
    """)
    lab.module(
        """
        if "LIBRARY" not in os.environ: pytest.skip("no library", allow_module_level=True)
        def test_library(): pass
        """,
        "test_library.py",
    )
    lane(lab, "cpu", "cpu:1")
    lane(lab, "one", "nvidia:1")
    lane(lab, "two", "nvidia:2", LIBRARY="1")
    result = lab.accelrun("merge", "cpu.json", "one.json", "--junit=all.xml")
    result.expect(1, "test_it.py::test_pair: needs 2", "test_library.py: no library", "simulated")
    assert Result(1, "", "", lab.project / "all.xml").verdicts["merge"] == "error"

    lab.accelrun("merge", "cpu.json", "one.json", "two.json", "--report=all.json").expect(0)
    merged = load(lab, "all.json")
    assert outcomes(merged) == dict.fromkeys(
        ["test_anywhere", "test_pair", "test_library"], "passed"
    )
    assert [r["outcome"] for r in by_name(merged)["test_pair"]["other_runs"]] == ["skipped"] * 2
    assert merged["pool"]["simulated"] and merged["complete"]

    lab.accelrun("merge", "cpu.json", "absent.json").expect(2, '"absent.json"', "No such file")
    lab.write("accelrun.toml", 'allow-skips = ["test_pair", "no library"]')
    lab.accelrun("merge", "cpu.json", "one.json").expect(0, "1 passed, 2 skipped")

    # A job with no checkout goes by the settings that the lanes had.
    lane(lab, "listed", "nvidia:1")
    for name, code in [("one", 1), ("listed", 0)]:
        lab.accelrun("merge", f"project/{name}.json", cwd=lab.home).expect(code)


def test_a_failure_in_one_lane_is_not_hidden_by_a_pass_in_another(lab):
    lab.module("def test_it(): assert 'BAD' not in os.environ")
    lane(lab, "good", "nvidia:1")
    lane(lab, "bad", "amd:1", code=1, BAD="1")
    lab.accelrun("merge", "good.json", "bad.json", "--junit=all.xml").expect(1, "\n1 failed\n")
    (failure,) = ET.parse(lab.project / "all.xml").iter("failure")
    assert "1 simulated amd device" in failure.text and "assert 'BAD' not in" in failure.text


def test_a_lane_that_failed_without_a_failed_test_fails_the_merge(lab):
    lab.module("def test_it(): pass")
    lab.write("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    lane(lab, "run", "nvidia:1", code=1)
    lab.accelrun("merge", "run.json").expect(1, "ended with pytest's exit code 1")


def test_the_junit_file_says_what_pytests_own_says(lab):
    lab.module(EVERY_ENDING + HOSTILE, "deep/test_it.py")
    own = lab.accel("--accel-report=run.json").expect(1)
    summary = lab.project / "summary.md"
    env = {"GITHUB_STEP_SUMMARY": str(summary)}
    merged = lab.accelrun("merge", "run.json", "--junit=all.xml", env=env).expect(1)
    merged.junit = lab.project / "all.xml"

    def facts(result):
        return {(c.get("classname"), c.get("name")): properties(c) for c in result.cases}

    assert merged.verdicts == own.verdicts
    assert facts(merged) == facts(own)
    texts = "".join(failure.text for failure in ET.parse(merged.junit).iter("failure"))
    assert MARKUP in texts and "said before failing" in texts and "#x1B[2J" in texts
    assert "\x1b" not in merged.text
    assert "2 failed, 2 error" in summary.read_text() and "simulated" in summary.read_text()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("clean"))
    lab.module("def test_größe(): pass\ndef test_other(): pass")
    lane(lab, "run", "nvidia:1")
    return (lab.project / "run.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_saved_again_reads_the_same(lab, clean, encoding):
    report = {**json.loads(clean), "a later key": 1}
    text = json.dumps(report, indent=4, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (lab.project / "saved.json").write_bytes(text.encode(encoding))
    lab.write("clean.json", clean)
    for name in ("saved", "clean"):
        lab.accelrun("merge", f"{name}.json", f"--report={name}.out").expect(0, "2 passed")
    assert load(lab, "saved.out") == load(lab, "clean.out")


DAMAGE = {
    "it is cut short": lambda text: text[:-40],
    "it is empty": lambda text: "",
    "format version 2": lambda text: '{"schema": 2, "tests": 7}',
    "not a report": lambda text: json.dumps(json.loads(text)["pool"]),
    "not a report of": lambda text: "<?xml version='1.0'?><testsuites/>",
    "unknown variant `fine`": lambda text: text.replace('"passed"', '"fine"'),
    "a run that is not listed": lambda text: text.replace('"attempts"', '"run":9,"attempts"'),
    "cut short (EOF": lambda text: text.replace(
        '"tests":[', '"tests":[' + '{"other_runs":[' * 9999
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_report_is_named_with_the_cause(lab, clean, cause):
    lab.write("bad.json", DAMAGE[cause](clean))
    lab.accelrun("merge", "bad.json", "--junit=out").expect(2, '"bad.json"', cause)
    lab.accelrun("report", "bad.json", "--html=out").expect(2, '"bad.json"', cause)
    assert not (lab.project / "out").exists()


def test_a_report_that_lost_a_test_is_incomplete(lab, clean):
    report = json.loads(clean)
    report["tests"].pop()
    lab.write("run.json", json.dumps(report))
    lab.accelrun("merge", "run.json").expect(1, "holds 1 of 2 tests")


def test_a_report_is_not_overwritten_by_another_kind_of_file(lab, clean):
    first, _ = lab.write("1.json", clean), lab.write("2.json", clean)
    lab.accelrun("merge", "--junit", "1.json", "2.json").expect(2, "would be overwritten")
    lab.accelrun("report", "1.json", "--html", "1.json").expect(2, "would be overwritten")
    assert first.read_text() == clean
