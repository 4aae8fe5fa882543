"""`accelrun replay`: a test runs again as its report says that it ran."""

import json
import os
import re
import shutil
import signal

import pytest
from lab import ACCELRUN, ONE, REPOSITORY, require, wait_for
from terminal import Terminal

REPORT = "--accel-report=../run.json"
SEEN = """
    def seen(**more):
        names = ["PYTHONHASHSEED", "OMP_NUM_THREADS", "XLA_PYTHON_CLIENT_MEM_FRACTION", "WIRE"]
        fakegpu.note("seen", cards=fakegpu.cards(), **{n: os.environ.get(n) for n in names}, **more)
"""


def replay(lab, *arguments, **options):
    return lab.accelrun("replay", str(lab.home / "run.json"), *arguments, **options)


def seen(lab):
    notes = lab.journal("seen")
    (lab.home / "journal").unlink()
    return [{k: v for k, v in it.items() if k not in ("time", "pid")} for it in notes]


def test_the_summarys_command_repeats_the_failure_with_its_seed_and_its_earlier_tests(lab):
    lab.env["OMP_NUM_THREADS"] = "3"
    lab.module(
        SEEN
        + """
    state = []
    def test_pollutes(): seen(), state.append(1)
    @pytest.mark.parametrize("text", ["it's $(a) b"])
    def test_victim(text): seen(); assert not state
    def test_later(): seen()
    """
    )
    result = lab.accel("-n", "1", ONE, "-x", "--accel-recheck=none").expect(1)
    recorded = seen(lab)
    [command] = re.findall(r"^  (accelrun replay .*)", result.out, re.MULTILINE)
    del lab.env["OMP_NUM_THREADS"]
    result = lab.run("sh", "-c", command).expect(1, "1 failed, 1 passed", "after 1 earlier test")
    assert seen(lab) == recorded and recorded[0]["PYTHONHASHSEED"] and len(recorded) == 2
    assert " -n 1 -x\n" in result.err and lab.all_free()
    lab.run("sh", "-c", f"{command} --alone").expect(0, "1 passed")


def test_a_page_from_another_host_and_folder_replays_and_stops_in_the_debugger(lab):
    lab.write("pytest.ini", "[pytest]\naddopts = --accel -n 2 --accel-retries 1")
    lab.module("def test_it(): answer = 41; assert answer == 42", "tests/test_it.py")
    lab.pytest(f"--accel-html={lab.home}/run.html", str(lab.project / "tests")).expect(1)
    clone = shutil.move(lab.project, lab.home / "clone")
    lab.rig({"name": "laptop"})
    command = [ACCELRUN, "replay", str(lab.home / "run.html"), "tests/test_it.py::test_it"]
    with Terminal(lab, *command, "--", "--pdb", cwd=clone / "tests") as terminal:
        shown = terminal.read_until("(Pdb)")
        assert "not recreated: its 2 devices" in shown and f"{clone}/tests" in shown
        lab.accelrun("exec", "--wait=0", "--", "true", cwd=clone).expect(124)
        terminal.type("p answer + 100\n")
        terminal.read_until("141")
        terminal.type("c\n")
        assert terminal.wait() == 1


def test_the_cap_the_variant_and_the_ranks_are_recreated(lab):
    lab.write("accelrun.toml", "[variants.shm]\nenv = { WIRE = 'shm' }")
    lab.module(
        SEEN
        + """
    @pytest.mark.accel(ranks=2, devices=1, memory="4G", variants=["shm"])
    def test_it(accel):
        seen(rank=accel.rank, variant=accel.variant)
        assert __import__("fakeranks").all_gather(accel.rank) == ["0", "1"]
        assert accel.rank == 0, "only this rank fails"
    """
    )
    lab.accel(REPORT).expect(1)
    recorded = sorted(seen(lab)[:2], key=lambda it: it["rank"])
    result = replay(lab, "test_it.py::test_it[shm]").expect(1, "in 2 ranks", "capped at 4 GiB")
    assert "only this rank fails" in result.out
    assert sorted(seen(lab), key=lambda it: it["rank"]) == recorded
    assert recorded[0]["WIRE"] == "shm" and recorded[0]["XLA_PYTHON_CLIENT_MEM_FRACTION"]


def test_a_gang_under_mpiexec_is_replayed(lab):
    require(shutil.which("mpiexec"), "mpiexec")
    lab.module("def test_it(accel): assert (accel.rank, accel.ranks) != (1, 2), 'the second'")
    lab.accel(REPORT, "--accel-ranks=2", "--accel-launcher=mpi").expect(1)
    replay(lab, "test_it.py::test_it").expect(1, "the second")


def test_a_command_and_a_test_with_roles_are_replayed(lab):
    run = "echo rank $RANK on $CUDA_VISIBLE_DEVICES; exit $RANK"
    lab.write(
        "accelrun.toml", f"[[commands]]\nname = 'line'\nrun = '{run}'\nneed = {{ ranks = 2 }}"
    )
    lab.module("""
        @pytest.mark.accel(roles={"a": 1, "b": 1})
        def test_roles(accel): assert accel.numbers("a") + accel.numbers("b") == [0, 1]
    """)
    lab.accel(REPORT).expect(1)
    replay(lab, "accelrun.toml::line").expect(1, "rank 0 on ", "rank 1 exited with status 1")
    replay(lab, "test_it.py::test_roles").expect(0, "1 passed")


def test_a_report_holds_no_secret_and_is_only_data_to_a_replay(lab):
    lab.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--hub-token')")
    lab.module("def test_it(): assert 'PLANTED' not in os.environ")
    lab.accel(REPORT, "--hub-token", "hunter2", env={"HF_TOKEN": "hunter3"}).expect(0)
    text = (lab.home / "run.json").read_text()
    assert "hunter" not in text
    report, kept = json.loads(text), lab.write("kept/file", "")
    run = report["runs"][0]
    run["invocation"]["arguments"] += ["--basetemp", "kept", "--deselect=$(touch ran)\x1b[2J"]
    run["workers"][0]["variables"]["PLANTED"] = 1
    (lab.home / "run.json").write_text(json.dumps(report))
    result = replay(lab, "test_it.py::test_it").expect(0, "touch ran", "--hub-token ***")
    assert kept.exists() and not (lab.project / "ran").exists() and "\x1b" not in result.err
    assert replay(lab, "test_it.py::test_it", "--dry-run").expect(0).out == "test_it.py::test_it\n"


@pytest.mark.parametrize("command", ["replay", "explain"])
def test_what_cannot_be_replayed_is_named(lab, command):
    lab.module("def test_add(): pass\n@pytest.mark.accel(devices=9)\ndef test_wide(): pass")
    lab.accel(REPORT).expect(0)
    old = REPOSITORY / "tests/released/0.2/report.json"
    for report, test, cause in [
        ("../run.json", "test_ad", "the nearest are:\n  test_it.py::test_add"),
        ("../run.json", "test_it.py::test_wide", "no worker ran it"),
        (old, json.loads(old.read_text())["tests"][0]["id"], "an older accelrun wrote it"),
        ("test_it.py", "test_add", "it is not a report"),
    ]:
        lab.accelrun(command, report, test).expect({"replay": 125, "explain": 2}[command], cause)


def test_tests_that_this_checkout_lacks_are_named(lab):
    lab.module("def test_gone(): pass\ndef test_it(): pass")
    lab.accel("--accel-report", "../run.json", "-n", "1").expect(0)
    lab.module("def test_it(): pass")
    replay(lab, "test_it.py::test_it").expect(0, "not recreated: 1 earlier", "test_gone")
    replay(lab, "test_it.py::test_gone").expect(4, "no test 'test_it.py::test_gone' was collected")


def test_a_merged_report_replays_the_run_that_failed_or_the_one_that_is_named(lab):
    lab.module("def test_it(): assert fakegpu.count() == 2")
    lab.accel("--accel-report=../wide.json").expect(0)
    lab.accel("--accel-report=../narrow.json", env={"ACCELRUN_RIG": "nvidia:1"}).expect(1)
    lab.accelrun("merge", "../wide.json", "../narrow.json", "--report=../run.json").expect(1)
    runs = json.loads((lab.home / "run.json").read_text())["runs"]
    wide = 1 + [len(run["pool"]["devices"]) for run in runs].index(2)
    replay(lab, "test_it.py::test_it").expect(1, "on 1 shared device")
    replay(lab, "test_it.py::test_it", f"--run={wide}").expect(0, "on 2 shared devices")


def test_a_killed_replay_leaves_no_rank_behind(lab):
    lab.module("def test_it(): fakegpu.note('waits'); time.sleep(int(os.environ.get('WAIT', 0)))")
    lab.accel(REPORT, "--accel-ranks=2").expect(0)
    job = lab.start(ACCELRUN, "replay", "../run.json", "test_it.py::test_it", env={"WAIT": "600"})
    wait_for(lambda: len(lab.journal("waits")) == 4)
    os.kill(job.pid, signal.SIGKILL)
    wait_for(lab.all_free)
    assert not any(os.path.exists(f"/proc/{it['pid']}/cwd") for it in lab.journal("waits"))
