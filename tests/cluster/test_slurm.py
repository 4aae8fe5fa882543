"""accelrun slurm against a stand-in. `make test-slurm` does the same on a real cluster."""

import json
import os
import signal
import sys

import pytest
from lab import ACCELRUN, REPOSITORY, Result, wait_for
from reports import load, outcomes

SUITE = """
    @pytest.mark.parametrize("n", range(4))
    def test_it(n): fakegpu.note("ran", env=dict(os.environ))
"""


@pytest.fixture(autouse=True)
def stand_in(lab):
    lab.env["FAKESLURM"] = str(lab.home)
    for name in ("sbatch", "squeue", "scancel", "sacct"):
        script = REPOSITORY / "tests/standin/fakeslurm.py"
        lab.tool(name, f'exec "{sys.executable}" -S "{script}" {name} "$@"')
    lab.module(SUITE)


def start(lab, *flags, jobs=1, fates=None, command=("pytest", "-n1"), **options):
    (lab.home / "fates.json").write_text(json.dumps(fates or {}))
    return lab.start(ACCELRUN, "slurm", f"--jobs={jobs}", *flags, "--", *command, **options)


def slurm(lab, *flags, **options):
    return start(lab, *flags, **options).wait()


def test_options_reach_sbatch_and_masks_do_not_reach_the_jobs(lab):
    lab.module("@pytest.mark.accel(devices=9)\ndef test_huge(): pass", "test_huge.py")
    flags = ["--devices=2", "--partition=p", "--account=a", "--time=30", "--sbatch=--qos=q"]
    odd = "it's 100% $HOME `id`"
    env = {
        "CUDA_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "7",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }
    command = ["pytest", "-n1", "--junitxml", f"{odd}.xml", f"--deselect={odd}", "--", "."]
    result = slurm(lab, *flags, f"--folder={odd}", jobs=2, command=command, env=env)
    result.expect(0, "2 of 2 ended", "4 passed, 1 skipped", "simulated", "test_huge: needs 9")

    (call,) = json.loads((lab.home / "calls.json").read_text())
    passed = {"--array=1-2", "--gres=gpu:2", "--partition=p", "--account=a", "--time=30", "--qos=q"}
    assert passed <= set(call)
    seen = [entry["env"] for entry in lab.journal("ran")]
    assert len(seen) == 4 and not any("HIP_VISIBLE_DEVICES" in env for env in seen)
    assert all(env["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID" for env in seen)
    assert len(Result(0, "", "", lab.project / f"{odd}.xml").verdicts) == 5
    assert list((lab.project / odd).iterdir()) == []


def test_a_lost_shard_runs_again_and_a_requeued_one_counts_once(lab):
    # The history changes while the shards run, as when another run ends.
    entries = {f"test_it.py::test_it[{n}]": {"seconds": 10**n} for n in range(4)}
    lab.write("next.json", json.dumps({"schema": 1, "pools": {"2 nvidia devices": entries}}))
    lab.write("conftest.py", "import shutil; shutil.copy('next.json', 'history.json')")
    fates = {"1": ["NODE_FAIL"], "2": ["requeue"]}
    command = ["pytest", "-n1", "--accel-history=history.json"]
    result = slurm(lab, "--report=run.json", jobs=2, fates=fates, command=command)
    result.expect(0, "shard 1 was lost (NODE_FAIL); submitted again as job 101", "\n4 passed\n")
    assert len(lab.journal("ran")) == 6
    assert len(outcomes(load(lab))) == 4 and len(load(lab)["runs"]) == 2
    assert any("simulated" in kind for kind in load(lab, "history.json")["pools"])


def test_a_shard_that_is_submitted_again_resumes(lab):
    lab.write(
        "conftest.py",
        """
        import os, fakegpu
        def pytest_runtest_logfinish():
            if "PYTEST_XDIST_WORKER" not in os.environ and fakegpu.is_first("verdict"):
                os._exit(1)
        """,
    )
    result = slurm(lab, "--report=run.json", fates={"1": ["lost"]}, command=["pytest", "-n1"])
    result.expect(0, "submitted again", "\n4 passed\n")
    assert load(lab)["tests"][0]["reused"] and len(lab.journal("ran", "test_it[0]")) == 1


@pytest.mark.parametrize(
    ("fates", "text"),
    [
        (["NODE_FAIL", "NODE_FAIL"], "was lost a second time"),
        (["CANCELLED"], "(job 100_1) ended as CANCELLED"),
        (["TIMEOUT"], "ended as TIMEOUT"),
        (["forget"], "no longer known to Slurm"),
        (["unshared"], "the nodes need a shared folder"),
    ],
)
def test_a_job_that_did_not_end_by_itself_fails_the_run(lab, fates, text):
    slurm(lab, fates={"1": fates}).expect(1, text)


def test_a_job_that_finds_fewer_devices_than_it_asked_for_fails_the_run(lab):
    slurm(lab, "--devices=3").expect(1, "100_1) found 2 accelerators, though --devices asked for 3")
    lab.host()
    slurm(lab).expect(1, "4 passed", "found 0 accelerators, though --devices asked for 1")
    slurm(lab, "--devices=0").expect(0, "4 passed")


def test_the_accounts_answer_for_a_job_that_the_queue_forgot(lab):
    lab.tool("sacct", "echo '100_1|COMPLETED|n1'")
    slurm(lab, fates={"1": ["forget"]}).expect(0, "4 passed")


def test_a_controller_that_is_away_for_a_moment_costs_nothing(lab):
    squeue = lab.home / "bin/squeue"
    squeue.rename(squeue.with_name("real"))
    lab.tool("squeue", 'mkdir "$HOME/once" 2>/dev/null && echo timed out && exit 1\nreal "$@"')
    slurm(lab).expect(0, "| timed out", "4 passed")


def test_ctrl_c_cancels_the_jobs(lab):
    job = start(lab, jobs=2, fates={"1": ["PENDING"], "2": ["PENDING"]})
    wait_for(lambda: "2 waiting" in job.err)
    os.killpg(job.pid, signal.SIGINT)
    job.wait().expect(1, "interrupted by SIGINT")
    assert set(json.loads((lab.home / "states.json").read_text()).values()) == {"CANCELLED"}


def test_refusals_and_last_words_are_quoted(lab):
    slurm(lab, command=["pytest", "--no-such"]).expect(1, "unrecognized arguments", "no report")
    slurm(lab, command=["pytest", "--accel-resume=j"]).expect(2, "leave out --accel-resume")
    slurm(lab, command=["pytest", "--accel-shard=1/2"]).expect(2, "leave out --accel-shard")
    lab.tool("sbatch", "echo 'sbatch: error: invalid partition specified: p' >&2; exit 1")
    slurm(lab).expect(1, "sbatch refused:\n  | sbatch: error: invalid partition specified: p")
    slurm(lab, env={"PATH": "/nowhere"}).expect(1, "sbatch is not on PATH")
