"""`--accel-resume`: a later try of a job runs only what the earlier ones have left."""

import json
import os
import pickle
import shutil
import signal
from collections import Counter

import pytest
from lab import REPOSITORY, require, wait_for

RESUME = ("--accel-resume=../journal.jsonl",)
IN_ORDER = ("-n", "1", *RESUME)
CONFTEST = """
    import os, time, fakegpu, pytest

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(item):
        fakegpu.note("ran", name=item.name)
        if item.name == os.environ.get("HANG"):
            fakegpu.note("hangs")
            time.sleep(600)
        assert item.name != os.environ.get("FAIL"), "planted"
        return (yield)
"""
PLAIN = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\n"


@pytest.fixture(autouse=True)
def conftest(lab):
    lab.write("conftest.py", CONFTEST)


def ran(lab):
    """The tests that have run since the last call."""
    names = [note["name"] for note in lab.journal("ran")]
    (lab.home / "journal").unlink(missing_ok=True)
    return names


def kill_in(lab, name, *arguments, number=signal.SIGKILL):
    job = lab.start_pytest("--accel", *arguments, env={"HANG": name})
    wait_for(lambda: lab.journal("hangs"))
    os.kill(job.pid, number)
    job.wait()
    wait_for(lab.all_free)
    return ran(lab)


def fail_in(lab, name, *arguments):
    lab.accel(*arguments, env={"FAIL": name}).expect(1, "planted")
    return ran(lab)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_goes_on_and_ends_with_one_whole_summary_report_and_junit_file(lab, number):
    lab.module("""
        def test_pass(record_property, record_testsuite_property):
            record_property("own", "1"), record_testsuite_property("whole", "2")
            warnings.warn(UserWarning("kept"))
        def test_skip(): pytest.skip("not today")
        @pytest.mark.xfail(reason="known")
        def test_xfail(): assert False
        def test_hang(): pass
        def test_last(): pass
    """)
    flags = (*IN_ORDER, "--accel-report=run.json")
    kill_in(lab, "test_hang", *flags, number=number)
    result = lab.accel(*flags)
    result.expect(
        0, "3 passed, 1 skipped, 1 xfailed", "UserWarning: kept", "reused 3 results", "not today"
    )
    assert ran(lab) == ["test_hang", "test_last"] and "flaky" not in result.out
    assert Counter(result.verdicts.values()) == {"passed": 3, "skipped": 1, "xfailed": 1}
    for recorded in ('name="own" value="1"', 'name="whole" value="2"', "accelrun.devices"):
        assert recorded in result.junit.read_text().partition('name="test_skip"')[0]
    report = json.loads((lab.project / "run.json").read_text())
    assert report["complete"] and [(it["outcome"], "reused" in it) for it in report["tests"]] == [
        *[(outcome, True) for outcome in ("passed", "skipped", "xfailed")],
        *[("passed", False)] * 2,
    ]
    lab.accelrun("merge", "run.json").expect(1, "not today")
    lab.accel(*flags).expect(0, "started anew, since the last try ended green")
    assert len(ran(lab)) == 5


def test_a_failure_that_comes_again_costs_no_other_test(lab):
    lab.module(PLAIN)
    fail_in(lab, "test_b", *IN_ORDER)
    assert fail_in(lab, "test_b", *IN_ORDER) == ["test_b"]


def test_an_earlier_failure_is_flaky_once_it_has_passed_behind_the_same_tests(lab):
    lab.module(PLAIN)
    flags = (*IN_ORDER, "--accel-report=run.json")
    fail_in(lab, "test_b", *flags)
    result = lab.accel(*flags).expect(0, "1 flaky test failed in an earlier try", "3 passed")
    assert ran(lab) == ["test_b", "test_a", "test_b"]
    [flaky] = [case for case in result.cases if case.find("flakyFailure") is not None]
    assert flaky.get("name") == "test_b" and "planted" in flaky.find("flakyFailure").get("message")
    lab.accelrun("merge", "run.json", "--junit=merged.xml").expect(0)
    assert "flakyFailure" in (lab.project / "merged.xml").read_text()


def test_a_failure_that_an_earlier_test_causes_stays_red(lab):
    lab.module("seen = []\ndef test_pollutes(): seen.append(1)\ndef test_victim(): assert not seen")
    for _ in range(3):
        verdicts = lab.accel(*IN_ORDER).expect(1).verdicts
        assert verdicts == {"test_pollutes": "passed", "test_victim": "failed"}


def test_a_test_that_needs_a_reused_one_before_it_still_passes(lab):
    lab.module("seen = []\ndef test_prepares(): seen.append(1)\ndef test_needs(): assert seen")
    kill_in(lab, "test_needs", *IN_ORDER)
    lab.accel(*IN_ORDER).expect(0, "2 passed", "reused 1 result")


def test_a_group_runs_again_whole(lab):
    lab.module("def test_first(): pass", "test_a.py")
    lab.module(PLAIN)
    kill_in(lab, "test_b", *IN_ORDER, "--dist=loadfile")
    lab.accel(*IN_ORDER, "--dist=loadfile").expect(0, "reused 1 result", "4 passed")
    assert ran(lab) == ["test_a", "test_b", "test_c"]


def test_a_teardown_that_the_killed_try_never_came_to_is_not_lost(lab):
    lab.module(
        """
        @pytest.fixture(scope="session")
        def server():
            yield
            raise RuntimeError("it has leaked")
        @pytest.fixture(scope="session")
        def constant(): return 1
        def test_serves(server): pass
        def test_reads(constant): pass
        def test_hang(): pass
        """
    )
    kill_in(lab, "test_hang", *IN_ORDER)
    lab.accel(*IN_ORDER).expect(1, "it has leaked")
    assert ran(lab) == ["test_serves", "test_hang"]
    lab.accel(*IN_ORDER).expect(1, "it has leaked")


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ("if hasattr(session.config, 'workerinput'): os._exit(3)", "failed outside its tests"),
        ("session.exitstatus = int(not hasattr(session.config, 'workerinput'))", "no test did"),
    ],
)
def test_a_try_that_failed_outside_its_tests_is_not_reused(lab, hook, cause):
    lab.write("conftest.py", f"import os\ndef pytest_sessionfinish(session):\n    {hook}")
    lab.module(PLAIN)
    lab.accel(*RESUME).expect(1)
    lab.accel(*RESUME).expect(1, "started anew", cause)


def test_variants_gangs_commands_and_shards_are_resumed(lab):
    lab.write(
        "accelrun.toml",
        """
        [variants.shm]
        proof = "via SHM"
        [[commands]]
        name = "script"
        run = "echo ran >> ../script"
        """,
    )
    lab.module("""
        @pytest.mark.accel(ranks=2)
        def test_gang(accel):
            if accel.rank: pytest.skip("rank 1 has no work")
        @pytest.mark.accel(variants=["shm"])
        def test_proves(): print("via SHM")
        @pytest.mark.accel(variants=["shm"], last=True)
        def test_quiet(): pass
    """)
    flags = (*RESUME, "--accel-shard=1/1")
    kill_in(lab, "test_quiet", *flags)
    result = lab.accel(*flags).expect(0, "reused 3 results", "proven: via SHM")
    assert ran(lab) == ["test_quiet"] and (lab.home / "script").read_text() == "ran\n"
    assert len(result.verdicts) == 4


def test_whatever_differs_is_named_and_the_run_starts_anew(lab):
    site = lab.home / "site"
    (site / "tool-1.0.dist-info").mkdir(parents=True)
    lab.env["PYTHONPATH"] += f":{site}"
    lab.write("data.txt", "tracked")
    lab.write("late.py", "")
    lab.write("accelrun.toml", "")
    lab.module("def test_a(): import late\ndef test_b(): pass")
    require(shutil.which("git"), "git")
    lab.run("sh", "-c", "git init -q . && git add data.txt").expect(0)
    fail_in(lab, "test_b", *RESUME)

    lab.write("data.txt", "changed")
    lab.write("new/conftest.py", "")
    lab.write("late.py", "# untracked, and imported by a test")
    (site / "tool-1.0.dist-info" / "RECORD").write_text("built again")
    lab.write("accelrun.toml", "timeout = '1h'")
    named = "the file data.txt, the file late.py, the package tool, the settings"
    named += ", the file new/conftest.py"
    lab.accel(*RESUME, env={"FAIL": "test_b"}).expect(1, f"differs in {named}\n")
    assert sorted(set(ran(lab))) == ["test_a", "test_b"]

    lab.env["ACCELRUN_RIG"] = "nvidia:3:16G"
    result = lab.accel(*RESUME, "--accel-shard=1/1", "-k", "test_a")
    result.expect(0, "its arguments, the kind of pool, the list of tests, the shard")


def test_a_checkout_in_another_folder_resumes_and_kernels_that_the_run_made_do_not_count(lab):
    lab.module("""
        def test_compiles(tmp_path):
            (tmp_path / "kernel.py").write_text("")
            __import__("runpy").run_path(tmp_path / "kernel.py")
            (tmp_path / "kernel.py").unlink()
        def test_b(): pass
    """)
    fail_in(lab, "test_b", *RESUME)
    clone = shutil.copytree(lab.project, lab.home / "clone")
    shutil.rmtree(lab.project)
    lab.accel(*RESUME, cwd=clone).expect(0, "reused 1 result")


def test_a_last_line_that_was_cut_short_is_ignored(lab):
    lab.module(PLAIN)
    kill_in(lab, "test_c", *IN_ORDER)
    journal = lab.home / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert kill_in(lab, "test_c", *IN_ORDER) == ["test_b", "test_c"]
    lab.accel(*IN_ORDER).expect(0, "reused 2 results", "3 passed")


def test_a_journal_that_cannot_be_used_is_refused_and_left_as_it_is(lab):
    lab.module(PLAIN)
    fail_in(lab, "test_c", *RESUME)
    journal = lab.home / "journal.jsonl"
    sound = journal.read_text()
    for text, cause in [
        ("my notes", "it is not a journal of accelrun's"),
        (sound.replace('"schema":1', '"schema":2'), "format version 2"),
        (sound.replace('{"reusable"', "{", 1), "is damaged"),
        (sound.replace('"gAW', '"gAX', 1), "is damaged"),
    ]:
        journal.write_text(text)
        lab.accel(*RESUME).expect(4, "journal.jsonl", cause)
        assert journal.read_text() == text != sound and ran(lab) == []
    lab.accel("--accel-resume", "../other").expect(4, "write --accel-resume=../other")
    lab.accel("--accel-resume=.").expect(4, "it is not a file")


def test_a_journal_serves_one_run_at_a_time(lab):
    lab.module(PLAIN)
    lab.start_pytest("--accel", *RESUME, env={"HANG": "test_a"})
    wait_for(lambda: lab.journal("hangs"))
    lab.accel(*RESUME).expect(4, "another run is using it")


def test_a_journal_of_the_first_version_opens(lab):
    lab.module(PLAIN)
    shutil.copy(REPOSITORY / "tests/released/0.3/journal.jsonl", lab.home)
    lab.accel(*RESUME).expect(0, "started anew, since the last try differs in", "3 passed")


def test_reports_from_a_journal_cannot_run_code(tmp_path):
    from accelrun.shared import spool

    data = pickle.dumps([os.getpid])
    (tmp_path / "0.spool").write_bytes(data)
    with pytest.raises(pickle.UnpicklingError, match="getpid, which is no built-in type"):
        spool.read(tmp_path, 0, (0, len(data)))


def test_each_start_in_a_job_has_its_own_journal_and_a_pytest_in_a_test_has_none(lab):
    lab.env["PYTEST_ADDOPTS"] = "--accel-resume=../journals/{start}.jsonl"
    lab.module("def test_a(): assert 'resume' not in os.environ['PYTEST_ADDOPTS']\n" + PLAIN[19:])
    fail_in(lab, "test_b")
    assert "reused" not in lab.accel().expect(0).out
    for mark in (lab.home / "journals").glob("*.started"):
        mark.unlink()
    lab.accel().expect(0, "reused 2 results")
