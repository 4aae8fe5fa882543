"""accelrun slurm on the real cluster of with_slurm.sh. The devices are simulated."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from lab import ACCELRUN, REPOSITORY, wait_for
from reports import EVERY_ENDING, load, outcomes

CLUSTER = Path(os.environ["CLUSTER"])
#: Tests wait on the nodes that are named in a file, for as long as they are.
GATE = """
    @pytest.fixture(autouse=True)
    def gate():
        node = os.environ.get("SLURMD_NODENAME", "here")
        fakegpu.note("began", node=node, hip=os.environ.get("HIP_VISIBLE_DEVICES"))
        while node in open("closed").read(): time.sleep(0.05)
"""
PASSING = "    def test_a(): pass\n    def test_b(): pass\n"


def call(*command):
    return subprocess.check_output(command, text=True)


def nodes(lab):
    return {entry["node"] for entry in lab.journal("began")}


@pytest.fixture(autouse=True)
def cluster(lab):
    wait_for(lambda: call("sinfo", "-hN", "-o%t").split() == ["idle", "idle"])
    lab.env |= {"SLURM_CONF": os.environ["SLURM_CONF"], "ACCELRUN_RIG": "nvidia:4:16G"}
    lab.write("closed", "")
    lab.module(GATE + PASSING)
    yield
    lab.write("closed", "")
    wait_for(lambda: not call("squeue", "-h"))


def start(lab, *flags, jobs=2, devices=4, **options):
    flags = [f"--jobs={jobs}", f"--devices={devices}", "--report=run.json", *flags]
    return lab.start(ACCELRUN, "slurm", *flags, "--", "pytest", "-n2", **options)


def local_verdicts(lab):
    lab.module(GATE + EVERY_ENDING)
    lab.accel("--accel-report=local.json").expect(1)
    return outcomes(load(lab, "local.json"))


def test_the_verdicts_are_those_of_a_local_run(lab):
    expected = local_verdicts(lab)
    masks = {"HIP_VISIBLE_DEVICES": "7", "CUDA_VISIBLE_DEVICES": ""}
    flags = ["--partition=gpu", "--time=5", "--account=team", "--folder=100% it's"]
    start(lab, *flags, jobs=4, devices=2, env=masks).wait().expect(1, "3 tests failed")
    report = load(lab)
    assert outcomes(report) == expected and report["complete"]
    assert nodes(lab) == {"here", "n1", "n2"}
    assert {entry["hip"] for entry in lab.journal("began")} == {None}
    pools = {tuple(d["selector"] for d in run["pool"]["devices"]) for run in report["runs"]}
    assert pools == {("0", "1"), ("2", "3")}


def test_a_node_that_is_set_down_costs_no_verdict(lab):
    lab.write("closed", "n2")
    job = start(lab)
    wait_for(lambda: "n2" in nodes(lab))
    call("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    job.wait().expect(0, "was lost (NODE_FAIL)", "\n2 passed\n")
    lab.write("closed", "")
    call("scontrol", "update", "nodename=n2", "state=resume")


def test_a_requeued_job_is_counted_once(lab):
    lab.write("closed", "n1 n2")
    job = start(lab, "--sbatch=--requeue", jobs=1)
    wait_for(lambda: nodes(lab))
    number = call("squeue", "-h", "-o%i").strip()
    call("scontrol", "requeue", number)
    wait_for(lambda: call("squeue", "-h", "-o%T").strip() == "PENDING")
    lab.write("closed", "")
    call("scontrol", "update", f"jobid={number}", "starttime=now")
    job.wait().expect(0, "\n2 passed\n")
    assert len(load(lab)["runs"]) == 1


@pytest.mark.parametrize("state", ["RUNNING", "PENDING"])
def test_a_cancelled_job_never_gives_exit_0(lab, state):
    lab.module(GATE + PASSING + "    def test_c(): pass\n")
    lab.write("closed", "n1 n2")
    job = start(lab, jobs=3)
    wait_for(lambda: len(nodes(lab)) == 2)
    call("scancel", call("squeue", "-hr", f"--states={state}", "-o%F_%K").split()[0])
    lab.write("closed", "")
    job.wait().expect(1)
    assert not load(lab)["complete"]


def test_ctrl_c_cancels_the_jobs(lab):
    lab.write("closed", "n1 n2")
    job = start(lab)
    wait_for(lambda: len(nodes(lab)) == 2)
    os.killpg(job.pid, signal.SIGINT)
    job.wait().expect(1, "interrupted by SIGINT", "ended as CANCELLED")
    assert call("squeue", "-h") == ""


def test_a_refusal_is_quoted(lab):
    start(lab, "--partition=none").wait().expect(1, "| sbatch: error: invalid partition")
    start(lab, devices=5).wait().expect(1, "Requested node configuration is not available")


def test_a_folder_that_the_nodes_lack_is_named(lab):
    (lab.project / "private").mkdir()
    script = 'mount -t tmpfs none private && exec "$0" slurm --jobs=2 --folder=private -- pytest'
    result = lab.run("unshare", "--mount", "sh", "-c", script, ACCELRUN)
    result.expect(1, "the nodes need a shared folder", "project/private")


def test_a_job_out_of_time_never_gives_exit_0(lab):
    lab.write("closed", "n1 n2")
    start(lab, "--time=1", jobs=1).wait().expect(1, "ended as TIMEOUT")


def test_a_node_that_dies_costs_no_verdict(lab):
    """Last, since the node does not come back. Its job lives on, unknown to Slurm."""
    expected = local_verdicts(lab)
    lab.write("closed", "n2")
    job = start(lab)
    wait_for(lambda: "n2" in nodes(lab))
    os.kill(int((CLUSTER / "n2.pid").read_text()), signal.SIGKILL)
    wait_for(lambda: "was lost (NODE_FAIL)" in job.err)
    lab.write("closed", "")
    job.wait().expect(1, "3 tests failed")
    assert outcomes(load(lab)) == expected and load(lab)["complete"]


def test_ranks_and_roles_span_the_nodes_of_a_job_and_keep_to_its_devices(lab):
    lab.module("""
        from fakeranks import all_gather
        def test_ranks():
            seen = all_gather((os.environ["SLURMD_NODENAME"], sorted(fakegpu.cards())))
            assert seen == ["('n1', [0, 1])"] * 2 + ["('n2', [0, 1])"] * 2
        @pytest.mark.accel(roles={"client": 1, "server": 1}, hosts=2)
        def test_roles(accel):
            line = "echo $SLURMD_NODENAME; cat"
            cat = accel.popen("server", line, shell=True, stdin=-1, stdout=-1)
            assert cat.communicate(b"x" * 3_000_000)[0] == b"n2\\n" + b"x" * 3_000_000
    """)
    flags = ["--nodes=2", "--devices=2", "--report=run.json"]
    lab.accelrun("slurm", *flags, "--", "pytest", "--accel-ranks=4").expect(0)
    report = load(lab, "run.json")
    assert [test["outcome"] for test in report["tests"]] == ["passed"] * 2
    assert [host["name"] for host in report["runs"][0]["hosts"]] == ["n1", "n2"]


@pytest.mark.torch
@pytest.mark.parametrize(("name", "passed"), [("torch", 5), ("jax", 3)])
def test_a_real_gang_spans_the_nodes_of_a_job(lab, name, passed):
    shutil.copytree(REPOSITORY / "examples" / "ranks" / name, lab.project, dirs_exist_ok=True)
    (lab.project / "test_it.py").unlink()
    lab.env["JAX_PLATFORMS"] = "cpu"
    flags = ["--nodes=2", "--devices=2", "--report=run.json"]
    lab.accelrun("slurm", *flags, "--", "pytest", "--accel-ranks=2").expect(0)
    ran = [test for test in load(lab, "run.json")["tests"] if test["outcome"] == "passed"]
    assert len(ran) == passed and all(test["devices"][1].startswith("n2/") for test in ran)
